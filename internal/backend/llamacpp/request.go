package llamacpp

import (
	"encoding/binary"

	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/tensor"
)

func boolInput(r *infer.Request, name string, absent bool) bool {
	if t := tensor.Find(r.Inputs, name); t != nil && len(t.Data) > 0 {
		return t.Data[0] != 0
	}
	return absent
}

// stringInput borrows the request's bytes.
func stringInput(r *infer.Request, name string) (text []byte, ok bool) {
	if t := tensor.Find(r.Inputs, name); t != nil {
		text, _, ok = tensor.CutString(t.Data)
	}
	return text, ok
}

func (in *instance) wantedOutputs(r *infer.Request) ([]output, error) {
	wanted := make([]output, 0, outputCount)
	for o := range outputCount {
		switch name := outputs[o].Name; {
		case !r.Wants(name), o != textOutput && !boolInput(r, switches[o], false):
		case in.declared[o]:
			wanted = append(wanted, o)
		case o != textOutput:
			return nil, infer.Invalidf("%s asks for output '%s', which its configuration does not declare; add it there", switches[o], name)
		}
	}
	return wanted, nil
}

// samplingOf passes over the request's parameters if there is the input, as Triton does.
func samplingOf(r *infer.Request) (llm.Sampling, error) {
	if text, ok := stringInput(r, llm.SamplingParameters); ok {
		return llm.ParseSampling(text)
	}
	return llm.SamplingFromParameters(r.Parameters)
}

// promptOf returns the prompt's tokens, and with needText its text too.
func (in *instance) promptOf(r *infer.Request, needText bool) (tokens []int32, text string, err error) {
	written, _ := stringInput(r, llm.TextInput)
	ids := tensor.Find(r.Inputs, llm.InputIDs)
	switch {
	case ids == nil:
		text = string(written)
		tokens, err = in.tokenize(r, text)
		return tokens, text, err
	case len(written) > 0:
		return nil, "", infer.Invalidf("the request has both %s and %s; leave the text empty", llm.TextInput, llm.InputIDs)
	}
	tokens = make([]int32, len(ids.Data)/4)
	for i := range tokens {
		tokens[i] = int32(binary.LittleEndian.Uint32(ids.Data[4*i:]))
	}
	if needText {
		text, err = in.generator.Detokenize(tokens, false)
	}
	return tokens, text, err
}

func (in *instance) tokenize(r *infer.Request, text string) ([]int32, error) {
	return in.generator.Tokenize(text, boolInput(r, llm.AddSpecialTokens, true))
}
