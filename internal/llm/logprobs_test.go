package llm

import (
	"encoding/json"
	"math"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestAStepKeepsItsOrderAndItsBytes(t *testing.T) {
	step := Step{{Token: 90, Logprob: -2.5, Rank: 3, Text: "a\""}, {Token: 7, Logprob: -0.25, Rank: 1, Text: "\xc3"}}
	const want = `{"90":{"logprob":-2.5,"rank":3,"decoded_token":"a\""},"7":{"logprob":-0.25,"rank":1,"decoded_token":"�","bytes":"ww=="}}`
	text, err := json.Marshal(step)
	if err != nil || string(text) != want {
		t.Fatalf("got %s, %v", text, err)
	}
	var back Step
	if err := json.Unmarshal(text, &back); err != nil || !cmp.Equal(back, step) {
		t.Errorf("got %+v, %v", back, err)
	}
}

func TestAStepHasOnlyNumbersThatJSONHas(t *testing.T) {
	for _, logprob := range []float64{math.Inf(-1), math.NaN()} {
		text, err := json.Marshal(Step{{Token: 1, Logprob: float32(logprob), Rank: 1}})
		if want := `{"1":{"logprob":-9999,"rank":1,"decoded_token":""}}`; err != nil || string(text) != want {
			t.Errorf("%v: got %s, %v", logprob, text, err)
		}
	}
}

func TestMalformedSteps(t *testing.T) {
	for _, text := range []string{`{}`, `[]`, `{"a":{}}`, `{"1":3}`, `{"4294967296":{}}`} {
		if err := json.Unmarshal([]byte(text), new(Step)); err == nil {
			t.Errorf("%s was read", text)
		}
	}
}
