package codec

import (
	"slices"
	"strconv"
	"unicode/utf8"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// A Flattener writes the responses to one generate call. The zero value is ready.
type Flattener struct {
	// unfinished holds the first bytes of each character that a response ended inside.
	unfinished map[textPlace][]byte
	keys       []string // those of the object being written
}

// A textPlace is one element of one output, which a stream adds text to.
type textPlace struct {
	output string
	index  int
}

// Append appends a response as one object, with a key for each parameter and output.
// As in Triton, the first use of a key wins.
func (f *Flattener) Append(dst []byte, r *infer.Request, response *infer.Response) []byte {
	dst, f.keys = append(dst, '{'), append(f.keys[:0], "model_name", "model_version")
	if r.ID != "" {
		dst, f.keys = append(AppendString(append(dst, `"id":`...), r.ID), ','), append(f.keys, "id")
	}
	dst = AppendString(append(dst, `"model_name":`...), r.Model)
	dst = append(strconv.AppendInt(append(dst, `,"model_version":"`...), r.Version, 10), '"')
	for _, p := range response.Parameters {
		if f.claim(p.Key) {
			dst = appendParameter(append(dst, ','), p)
		}
	}
	for i := range response.Outputs {
		if t := &response.Outputs[i]; f.claim(t.Name) {
			dst = f.appendOutput(append(AppendString(append(dst, ','), t.Name), ':'), t)
		}
	}
	return append(dst, '}')
}

func (f *Flattener) claim(key string) bool {
	if slices.Contains(f.keys, key) {
		return false
	}
	f.keys = append(f.keys, key)
	return true
}

// appendOutput appends a flat array, or a lone element by itself.
func (f *Flattener) appendOutput(dst []byte, t *tensor.Tensor) []byte {
	count, _ := t.Shape.Elements()
	if count != 1 {
		dst = append(dst, '[')
	}
	if t.Type.Size() > 0 {
		dst = appendElements(dst, t.Type, t.Data)
	} else {
		place := textPlace{output: t.Name}
		for element := range tensor.Strings(t.Data) {
			dst = append(AppendString(dst, f.wholeCharacters(place, element)), ',')
			place.index++
		}
	}
	if count != 1 {
		return closeList(dst, ']')
	}
	return dst[:len(dst)-1]
}

// wholeCharacters completes the character that the last text in this place ended
// inside, and holds back any that this one ends inside. Held bytes that text does not
// continue are dropped: a model that repeats all its text so far sends them again.
func (f *Flattener) wholeCharacters(place textPlace, text []byte) []byte {
	if held, ok := f.unfinished[place]; ok {
		if delete(f.unfinished, place); len(text) == 0 || !utf8.RuneStart(text[0]) {
			text = append(held, text...)
		}
	}
	last := max(0, len(text)-1)
	for last > 0 && len(text)-last < utf8.UTFMax && !utf8.RuneStart(text[last]) {
		last--
	}
	if len(text) == 0 || utf8.FullRune(text[last:]) {
		return text
	}
	if f.unfinished == nil {
		f.unfinished = map[textPlace][]byte{}
	}
	f.unfinished[place] = slices.Clone(text[last:])
	return text[:last]
}
