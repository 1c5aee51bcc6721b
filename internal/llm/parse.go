package llm

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"neso/internal/infer"
	"neso/internal/spelling"
)

// ParseSampling reads a JSON object of sampling parameters over DefaultSampling, and
// checks the result. As in Triton, a value may be quoted, because a request's own
// parameters can hold no list and many clients send every value as a string.
func ParseSampling(text []byte) (Sampling, error) {
	var values map[string]json.RawMessage
	if len(bytes.TrimSpace(text)) > 0 {
		if err := json.Unmarshal(text, &values); err != nil {
			return Sampling{}, infer.Invalidf(`%s must be a JSON object, such as {"max_tokens": 64}, but is %s`, SamplingParameters, infer.Quote(string(text)))
		}
	}
	return samplingOf(values)
}

// SamplingFromParameters is ParseSampling for a request that has no SamplingParameters.
func SamplingFromParameters(parameters infer.Parameters) (Sampling, error) {
	values := make(map[string]json.RawMessage, len(parameters))
	for _, p := range parameters {
		if p.Key == "id" {
			continue // the generate routes pass the request's on
		}
		var err error
		if values[p.Key], err = json.Marshal(p.Value); err != nil {
			return Sampling{}, infer.Invalidf("sampling parameter %s is %v; send a finite number", infer.Quote(p.Key), p.Value)
		}
	}
	return samplingOf(values)
}

func samplingOf(values map[string]json.RawMessage) (Sampling, error) {
	s := DefaultSampling()
	for _, key := range slices.Sorted(maps.Keys(values)) {
		value := values[key]
		switch read := readers[key]; {
		case read == nil:
			if err := refuse(key, value); err != nil {
				return Sampling{}, err
			}
		case string(value) != "null":
			if err := read(&s, value); err != nil {
				return Sampling{}, infer.Invalidf("sampling parameter '%s' is %s; %w", key, infer.Quote(string(unquoted(value))), err)
			}
		case key == "max_tokens":
			s.MaxTokens = nil
		}
	}
	if s.Seed != nil && *s.Seed == -1 {
		s.Seed = nil // vLLM's way to say none
	}
	return s, s.Check()
}

// A reader's error says what it expected.
type reader func(*Sampling, json.RawMessage) error

var readers = map[string]reader{
	"n":          whole(func(s *Sampling, n int64) { s.N = int(n) }),
	"max_tokens": whole(func(s *Sampling, n int64) { s.MaxTokens = new(int(n)) }),
	"min_tokens": whole(func(s *Sampling, n int64) { s.MinTokens = int(n) }),
	"top_k":      whole(func(s *Sampling, n int64) { s.TopK = int(n) }),
	"seed":       whole(func(s *Sampling, n int64) { s.Seed = &n }),
	"logprobs":   whole(func(s *Sampling, n int64) { s.Logprobs = new(int(n)) }),

	"temperature":        field("a number", func(s *Sampling) any { return &s.Temperature }),
	"top_p":              field("a number", func(s *Sampling) any { return &s.TopP }),
	"min_p":              field("a number", func(s *Sampling) any { return &s.MinP }),
	"presence_penalty":   field("a number", func(s *Sampling) any { return &s.PresencePenalty }),
	"frequency_penalty":  field("a number", func(s *Sampling) any { return &s.FrequencyPenalty }),
	"repetition_penalty": field("a number", func(s *Sampling) any { return &s.RepetitionPenalty }),
	"logit_bias":         field("an object from token ids to numbers", func(s *Sampling) any { return &s.LogitBias }),
	"stop_token_ids":     field("a list of token ids", func(s *Sampling) any { return &s.StopTokenIDs }),

	"ignore_eos":                 boolean(func(s *Sampling) *bool { return &s.IgnoreEOS }),
	"include_stop_str_in_output": boolean(func(s *Sampling) *bool { return &s.IncludeStop }),
	"skip_special_tokens":        boolean(func(s *Sampling) *bool { return &s.SkipSpecialTokens }),

	"stop":               readStop,
	"structured_outputs": readStructure,
	"guided_decoding":    readStructure, // its name in older releases of vLLM
}

// unsupported has the rest of vLLM's parameters, each with the value that asks for nothing.
var unsupported = map[string]string{
	"best_of": "1", "use_beam_search": "false", "length_penalty": "1", "early_stopping": "false",
	"detokenize": "true", "spaces_between_special_tokens": "true", "bad_words": "[]",
	"prompt_logprobs": "null", "truncate_prompt_tokens": "null", "allowed_token_ids": "null",
	"logits_processors": "null", "lora_name": "null", "extra_args": "null",
}

// synonyms are other engines' names, which spelling does not lead from.
var synonyms = map[string]string{
	"max_new_tokens": "max_tokens", "max_completion_tokens": "max_tokens", "n_predict": "max_tokens", "num_predict": "max_tokens",
	"random_seed": "seed", "stop_words": "stop", "stop_sequences": "stop", "repeat_penalty": "repetition_penalty",
}

func refuse(key string, value json.RawMessage) error {
	if idle, known := unsupported[key]; known {
		if text := strings.TrimSuffix(strings.ToLower(string(unquoted(value))), ".0"); text == idle || text == "null" {
			return nil
		}
		return infer.Invalidf("sampling parameter '%s' is not supported; leave it out", key)
	}
	names := slices.Sorted(maps.Keys(readers))
	meant := synonyms[key]
	if meant == "" {
		meant = spelling.Nearest(key, names)
	}
	switch {
	case key == Stream || key == ExcludeInputInOutput:
		return infer.Invalidf("'%s' is no sampling parameter; send it as an input", key)
	case meant != "":
		return infer.Invalidf("unknown sampling parameter %s; did you mean '%s'?", infer.Quote(key), meant)
	default:
		return infer.Invalidf("unknown sampling parameter %s; the known ones are %s", infer.Quote(key), strings.Join(names, ", "))
	}
}

// unquoted returns the content of a JSON string, and any other value as it is.
func unquoted(value json.RawMessage) json.RawMessage {
	var text string
	if bytes.HasPrefix(value, []byte{'"'}) && json.Unmarshal(value, &text) == nil {
		return json.RawMessage(text)
	}
	return value
}

func field(expected string, of func(*Sampling) any) reader {
	return func(s *Sampling, value json.RawMessage) error {
		if json.Unmarshal(unquoted(value), of(s)) != nil {
			return errors.New("expected " + expected)
		}
		return nil
	}
}

// whole takes 16.0 too, which is all that some clients can send.
func whole(set func(*Sampling, int64)) reader {
	return func(s *Sampling, value json.RawMessage) error {
		var n int64
		if json.Unmarshal(unquoted(value), &n) != nil {
			var number float64
			if json.Unmarshal(unquoted(value), &number) != nil || number != math.Trunc(number) || math.Abs(number) > 1<<53 {
				return errors.New("expected a whole number")
			}
			n = int64(number)
		}
		set(s, n)
		return nil
	}
}

func boolean(of func(*Sampling) *bool) reader {
	return func(s *Sampling, value json.RawMessage) error {
		switch strings.ToLower(string(unquoted(value))) {
		case "true", "1":
			*of(s) = true
		case "false", "0":
			*of(s) = false
		default:
			return errors.New("expected true or false")
		}
		return nil
	}
}

// readStop takes a string as one stop, whatever it looks like.
func readStop(s *Sampling, value json.RawMessage) error {
	if bytes.HasPrefix(value, []byte{'"'}) {
		s.Stop = []string{string(unquoted(value))}
	} else if json.Unmarshal(value, &s.Stop) != nil {
		return errors.New("expected a string or a list of strings")
	}
	return nil
}

func readStructure(s *Sampling, value json.RawMessage) error {
	if s.Structure != nil {
		return errors.New("guided_decoding is another name for it, so send only one")
	}
	s.Structure = new(Structure)
	decoder := json.NewDecoder(bytes.NewReader(unquoted(value)))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(s.Structure); err != nil {
		return fmt.Errorf("expected an object with one of %s (%w)", structureKeys, err)
	}
	if s.Structure.JSON = unquoted(s.Structure.JSON); string(s.Structure.JSON) == "null" {
		s.Structure.JSON = nil
	}
	if len(s.Structure.JSON) == 0 {
		return nil
	}
	// A schema is an object, or else true or false.
	if schema := bytes.TrimSpace(s.Structure.JSON); !json.Valid(s.Structure.JSON) || !bytes.ContainsAny(schema[:1], "{tf") {
		return errors.New(`expected a JSON Schema under json, such as {"type": "object"}`)
	}
	return nil
}
