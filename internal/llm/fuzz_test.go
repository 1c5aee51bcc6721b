package llm

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	"neso/internal/infer"
)

// Parameters are refused as the client's mistake, or reach a worker as JSON that means the same.
func FuzzParseSampling(f *testing.F) {
	f.Add(`{"n": 2.0, "max_tokens": null, "temperature": "0.5", "seed": -1, "stop": "x", "logit_bias": {"7": -100}, "ignore_eos": "True", "best_of": 1}`)
	f.Add(`{"guided_decoding": "{\"json\": \"{}\"}", "stop": ["a"], "stop_token_ids": [1], "logprobs": 3, "top_k": -1}`)
	f.Add(`{"structured_outputs": {"json": "{\"type\": \"object\"}"}}`)
	f.Add(`{"structured_outputs": {"choice": ["a", "b"]}, "max_new_tokens": 1}`)
	f.Fuzz(func(t *testing.T, text string) {
		s, err := ParseSampling([]byte(text))
		if err != nil {
			if infer.CodeOf(err) != infer.InvalidArgument || infer.Printable(err.Error()) != err.Error() {
				t.Fatalf("the error is not the client's, in one line: %q", err)
			}
			return
		}
		sent, err := json.Marshal(s)
		if err != nil {
			t.Fatal(err)
		}
		again, err := ParseSampling(sent)
		if resent, _ := json.Marshal(again); err != nil || !bytes.Equal(resent, sent) {
			t.Errorf("%s became %s: %v", sent, resent, err)
		}
	})
}

// A step that is read has its chosen token, and keeps its order and texts when it is passed on.
func FuzzStep(f *testing.F) {
	f.Add(`{"7": {"logprob": -0.5, "rank": 2, "decoded_token": "a"}, "3": {"logprob": -1e30, "bytes": "4oI="}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var step, again Step
		if json.Unmarshal([]byte(text), &step) != nil {
			return
		}
		sent, err := json.Marshal(step)
		if err == nil {
			err = json.Unmarshal(sent, &again)
		}
		if err != nil || len(step) == 0 || !slices.EqualFunc(step, again, func(a, b Candidate) bool {
			a.Logprob = max(a.Logprob, LeastLogprob)
			return a == b
		}) {
			t.Errorf("%v became %v: %v", step, again, err)
		}
	})
}
