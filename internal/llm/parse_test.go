package llm

import (
	"encoding/json"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"neso/internal/infer"
)

func TestParseSampling(t *testing.T) {
	for text, change := range map[string]func(*Sampling){
		``:     func(*Sampling) {},
		`null`: func(*Sampling) {},
		`{"temperature": null, "seed": -1, "best_of": 1, "lora_name": null, "length_penalty": 1.0, "use_beam_search": "False"}`: func(*Sampling) {},

		`{"max_tokens": null}`:          func(s *Sampling) { s.MaxTokens = nil },
		`{"max_tokens": 8.0}`:           func(s *Sampling) { s.MaxTokens = new(8) },
		`{"seed": 9007199254740993}`:    func(s *Sampling) { s.Seed = new(int64(9007199254740993)) },
		`{"stop": "[\"a\"]"}`:           func(s *Sampling) { s.Stop = []string{`["a"]`} },
		`{"stop_token_ids": "[1, 2]"}`:  func(s *Sampling) { s.StopTokenIDs = []int32{1, 2} },
		`{"ignore_eos": "True"}`:        func(s *Sampling) { s.IgnoreEOS = true },
		`{"logit_bias": {"7": -100.0}}`: func(s *Sampling) { s.LogitBias = map[int32]float32{7: -100} },
		// As the sample client of Triton's vLLM backend sends them.
		`{"temperature": "0.1", "top_p": "0.95", "max_tokens": "100"}`: func(s *Sampling) { s.Temperature, s.TopP, s.MaxTokens = 0.1, 0.95, new(100) },
		`{"guided_decoding": "{\"json\": \"{}\", \"regex\": null}"}`:   func(s *Sampling) { s.Structure = &Structure{JSON: []byte("{}")} },
		`{"structured_outputs": {"json": null, "choice": ["a"]}}`:      func(s *Sampling) { s.Structure = &Structure{Choice: []string{"a"}} },
	} {
		want := DefaultSampling()
		change(&want)
		got, err := ParseSampling([]byte(text))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", text, err, diff)
		}
	}
}

func TestEveryFieldSurvivesItsJSON(t *testing.T) {
	full := Sampling{
		N: 2, MaxTokens: new(9), MinTokens: 3, Temperature: 0.5, TopP: 0.9, TopK: 40, MinP: 0.1, Seed: new(int64(math.MinInt64)),
		PresencePenalty: -1, FrequencyPenalty: 2, RepetitionPenalty: 1.1, LogitBias: map[int32]float32{3: 4},
		Stop: []string{"\n", "é"}, StopTokenIDs: []int32{5}, IgnoreEOS: true, IncludeStop: true, SkipSpecialTokens: true,
		Logprobs: new(0), Structure: &Structure{JSON: []byte(`{"type":"object"}`)},
	}
	for field, value := range reflect.ValueOf(full).Fields() {
		if value.IsZero() {
			t.Errorf("the test leaves %s out", field.Name)
		}
	}
	for _, want := range []Sampling{full, DefaultSampling(), {N: 1, TopP: 1, RepetitionPenalty: 1}} {
		text, _ := json.Marshal(want)
		got, err := ParseSampling(text)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", text, err, diff)
		}
	}
}

func TestParseSamplingErrors(t *testing.T) {
	for text, want := range map[string]string{
		`[1]`:                             "must be a JSON object",
		`{'n': 1}`:                        "must be a JSON object",
		`{"temprature": 1}`:               "'temprature'; did you mean 'temperature'?",
		`{"max_new_tokens": 1}`:           "did you mean 'max_tokens'?",
		`{"flavour\n": 1}`:                `'flavour\n'; the known ones are frequency_penalty,`,
		`{"stream": true}`:                "send it as an input",
		`{"best_of": 4}`:                  "'best_of' is not supported",
		`{"lora_name": "sql"}`:            "'lora_name' is not supported",
		`{"n": 0}`:                        "'n' is 0; expected 1 to 128",
		`{"n": 129}`:                      "'n' is 129",
		`{"n": 1.5}`:                      "'n' is '1.5'; expected a whole number",
		`{"max_tokens": 1e30}`:            "expected a whole number",
		`{"max_tokens": 0}`:               "'max_tokens' is 0",
		`{"min_tokens": -1}`:              "'min_tokens' is -1",
		`{"min_tokens": 17}`:              "at most max_tokens, which is 16",
		`{"temperature": -0.1}`:           "'temperature' is -0.1",
		`{"temperature": "NaN"}`:          "'temperature' is 'NaN'; expected a number",
		`{"top_p": 0}`:                    "'top_p' is 0",
		`{"top_k": -2}`:                   "'top_k' is -2",
		`{"min_p": 1.5}`:                  "'min_p' is 1.5",
		`{"presence_penalty": 2.5}`:       "'presence_penalty' is 2.5",
		`{"frequency_penalty": -3}`:       "'frequency_penalty' is -3",
		`{"repetition_penalty": 0}`:       "'repetition_penalty' is 0",
		`{"logprobs": 21}`:                "'logprobs' is 21; expected 0 to 20",
		`{"logprobs": true}`:              "expected a whole number",
		`{"logit_bias": {"the": 1}}`:      "an object from token ids",
		`{"logit_bias": {"3": 101}}`:      "101 for token 3",
		`{"ignore_eos": "maybe"}`:         "expected true or false",
		`{"stop": ""}`:                    "each of 1 to 1024 bytes",
		`{"stop": 3}`:                     "a string or a list of strings",
		`{"structured_outputs": {}}`:      "set exactly one",
		`{"guided_decoding": {"xml": 1}}`: `unknown field "xml"`,

		`{"structured_outputs": {"json": "{"}}`:                                     "expected a JSON Schema",
		`{"structured_outputs": {"regex": "a", "json_object": true}}`:               "sets 2 of",
		`{"structured_outputs": {"regex": "a"}, "guided_decoding": {"regex": "b"}}`: "send only one",
	} {
		_, err := ParseSampling([]byte(text))
		if err == nil || infer.CodeOf(err) != infer.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestSamplingFromParameters(t *testing.T) {
	got, err := SamplingFromParameters(infer.Parameters{
		{Key: "id", Value: "request-1"},
		{Key: "max_tokens", Value: uint64(3)},
		{Key: "temperature", Value: int64(0)},
		{Key: "stop", Value: "<end>"},
		{Key: "logit_bias", Value: `{"1": 2}`},
		{Key: "ignore_eos", Value: true},
	})
	want := DefaultSampling()
	want.MaxTokens, want.Temperature, want.Stop, want.LogitBias, want.IgnoreEOS = new(3), 0, []string{"<end>"}, map[int32]float32{1: 2}, true
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
	if _, err := SamplingFromParameters(infer.Parameters{{Key: "top_p", Value: math.NaN()}}); infer.CodeOf(err) != infer.InvalidArgument {
		t.Errorf("NaN: got %v", err)
	}
}
