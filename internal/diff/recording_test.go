package diff

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
)

const (
	input   = `"inputs":[{"name":"X","datatype":"FP32","shape":[2],"data":[NaN,0.1]}]`
	rich    = `{"parameters":{"k":"v","priority":2,"timeout":9},"format_version":1,"model_name":"m","id":"r",` + input + `,"outputs":[{"name":"Y","parameters":{"classification":3}}]}`
	notText = `{"format_version":1,"model_name":"m","binary_tensors":"AQAAAP8=","inputs":[{"name":"X","datatype":"BYTES","shape":[1],"parameters":{"binary_data_size":5}}]}`
)

func rewrite(r *Recording, model string) string {
	var replays []Replay
	for _, e := range r.byModel[model] {
		replays = append(replays, Replay{model, e})
	}
	var out bytes.Buffer
	_ = WriteRecording(&out, replays) // a Buffer takes everything
	return out.String()
}

func TestASavedRequestLosesNothing(t *testing.T) {
	r := newRecording()
	if err := r.add("f", []byte("\ufeff"+rich+"\r\n\n"+notText)); err != nil {
		t.Fatal(err)
	}
	// JSON widens an FP32 value.
	if got, want := rewrite(r, "m"), strings.Replace(rich, "0.1", "0.10000000149011612", 1)+"\n"+notText+"\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestInterleavedSequencesAreTakenApart(t *testing.T) {
	var text string
	for _, parameters := range []string{`7,"sequence_start":true`, `"a","sequence_start":true`, `0`, `7,"sequence_end":true`, `7,"sequence_start":true`, `"a"`} {
		text += `{"parameters":{"sequence_id":` + parameters + `},` + input + "}\n"
	}
	r := newRecording()
	if err := r.add("f", []byte(text)); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, e := range r.byModel[""] {
		described := fmt.Sprintf("%T", e.id)
		for _, step := range e.steps {
			described += " " + step.label
		}
		got = append(got, described)
	}
	if want := []string{"int64 f:1 f:4", "string f:2 f:6", "<nil> f:3", "int64 f:5"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestABadLineIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		`{`:                                    "f:2: expected",
		`{"data": []}`:                         "f:2: the request has no 'inputs'",
		`{"format_version":2,` + input + `}`:   "later Neso",
		`{"model_name":1,` + input + `}`:       `"model_name"`,
		strings.Replace(rich, "[2]", "[3]", 1): "f:2: input 'X'",
	} {
		if err := newRecording().add("f", []byte(rich+"\n"+line)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func FuzzRecording(f *testing.F) {
	f.Add(rich + "\n" + notText)
	f.Add(`{"model_name":"m","parameters":{"sequence_id":1,"sequence_start":true},` + input + "}")
	f.Fuzz(func(t *testing.T, text string) {
		first := newRecording()
		if first.add("f", []byte(text)) != nil {
			return
		}
		if saved := rewrite(first, "m"); saved != "" {
			if err := newRecording().add("saved", []byte(saved)); err != nil {
				t.Errorf("%s does not read back: %v", saved, err)
			}
		}
	})
}
