package language

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"neso/internal/pb"
	"neso/internal/perf/kserve"
)

// decoupled makes a model of inputs such as "stream:BOOL", of which those with a ! are required.
func decoupled(inputs ...string) *kserve.Model {
	m := &kserve.Model{Name: "m", Version: "2", Metadata: &pb.ModelMetadataResponse{}, Config: &pb.ModelConfig{
		ModelTransactionPolicy: &pb.ModelTransactionPolicy{Decoupled: true},
	}}
	for _, input := range append(inputs, "text_input:BYTES!") {
		input, required := strings.CutSuffix(input, "!")
		name, datatype, _ := strings.Cut(input, ":")
		m.Metadata.Inputs = append(m.Metadata.Inputs, &port{Name: name, Datatype: datatype, Shape: []int64{-1, 1}})
		m.Config.Input = append(m.Config.Input, &pb.ModelInput{Name: name, Optional: !required})
	}
	return m
}

func TestEachModelGetsTheInputsThatItHas(t *testing.T) {
	for _, c := range []struct {
		model *kserve.Model
		want  body
		note  string
	}{
		{
			decoupled("stream:BOOL", "sampling_parameters:BYTES", "return_num_output_tokens:BOOL"),
			body{"stream": true, "sampling_parameters": `{"ignore_eos":true,"max_tokens":8}`, "return_num_output_tokens": true},
			"",
		},
		{decoupled("max_tokens:INT32!", "min_tokens:INT32", "top_k:INT32"), body{"max_tokens": 8.0, "min_tokens": 8.0}, ""},
		{decoupled("max_tokens:INT32!"), body{"max_tokens": 8.0}, "ignore_eos"},
		{decoupled(), body{}, "no input for max_tokens"},
	} {
		s := &scripted{answer: func(body) script {
			return events(event(`{"text_output":"a","num_input_tokens":1,"num_output_tokens":1}`))
		}}
		target, err := Generate(t.Context(), s.server("http://scripted"), c.model, usual())
		if err != nil {
			t.Fatal(err)
		}
		call(t, target)
		sent := s.bodies[len(s.bodies)-1]
		delete(sent, "text_input")
		notes := strings.Join(target.Notes(), "")
		if diff := cmp.Diff(c.want, sent); diff != "" || !strings.Contains(notes, c.note) || (notes == "") != (c.note == "") {
			t.Errorf("noted %q, and sent %s", notes, diff)
		}
		if path := s.requests[0].URL.Path; path != "/v2/models/m/versions/2/generate_stream" {
			t.Error(path)
		}
	}
}

func TestInputsThatCannotWorkAreRefused(t *testing.T) {
	for words, extra := range map[string]body{
		"needs the input 'voice'":              nil,
		"neither that input nor":               {"voice": 1, "top_k": 1},
		"'low' is no value for the input":      {"voice": "low"},
		"cannot set 'stream'":                  {"stream": false},
		"has '0' for max_tokens; expected a w": {"max_tokens": 0},
	} {
		options := usual()
		options.Extra = extra
		_, err := Generate(t.Context(), new(scripted).server("http://scripted"), decoupled("voice:INT32!"), options)
		wantError(t, err, words)
	}
}

func TestAGeneratedStream(t *testing.T) {
	part := func(text, tokens, reason string) string {
		return event(`{"text_output":["` + text + `"],"num_output_tokens":[` + tokens + `],"num_input_tokens":7,"finish_reason":"` + reason + `"}`)
	}
	synctest.Test(t, func(t *testing.T) {
		steps := []any{5 * ms, part("", "0", "None"), 35 * ms, part("a", "1", "None"), 20 * ms, part("b", "2", "None"), 3 * ms, part("", "1", "length")}
		s := &scripted{answer: func(body) script { return events(slices.Clone(steps)...) }}
		target, err := Generate(t.Context(), s.server("http://scripted"), decoupled("sampling_parameters:BYTES", "return_finish_reason:BOOL"), usual())
		if err != nil {
			t.Fatal(err)
		}
		start := time.Now()
		if got := call(t, target); got.Err != nil || got.FirstResponse.Sub(start) != 40*ms || got.PromptTokens != 7 || got.OutputTokens != 4 ||
			!slices.Equal(got.Gaps, []time.Duration{10 * ms, 10 * ms, 3 * ms}) {
			t.Errorf("got %+v", got)
		}
		for _, length := range []int{6, 0} {
			steps = steps[:length]
			wantError(t, call(t, target).Err, "before the answer was complete")
		}
		steps = append(steps, event(`{"error":"the worker died"}`))
		wantError(t, call(t, target).Err, "the worker died")
	})
}

func TestValuesBecomeElements(t *testing.T) {
	for _, c := range []struct {
		datatype string
		value    any
		want     string // empty for an error
	}{
		{"BYTES", "ab", "\x02\x00\x00\x00ab"},
		{"BYTES", []any{1}, "\x03\x00\x00\x00[1]"},
		{"BOOL", true, "\x01"},
		{"INT32", -2, "\xfe\xff\xff\xff"},
		{"UINT64", 3, "\x03\x00\x00\x00\x00\x00\x00\x00"},
		{"FP32", 1, "\x00\x00\x80\x3f"},
		{"UINT32", -1, ""},
		{"INT32", 1 << 31, ""},
		{"INT64", 0.5, ""},
		{"FP16", 1, ""},
	} {
		if got, err := element(c.datatype, c.value); (err != nil) != (c.want == "") || err == nil && string(got) != c.want {
			t.Errorf("%v as %s: got %q, %v", c.value, c.datatype, got, err)
		}
	}
}
