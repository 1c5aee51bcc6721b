package llm

import (
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/pb"
)

func TestHasTextTensors(t *testing.T) {
	const in, out = `input { name: "text_input" data_type: TYPE_STRING } `, `output { name: "text_output" data_type: TYPE_STRING } `
	for text, want := range map[string]bool{
		in + out: true, in: false, out: false,
		`input { name: "text_input" data_type: TYPE_INT32 } ` + out: false,
	} {
		cfg := &pb.ModelConfig{}
		if err := prototext.Unmarshal([]byte(text), cfg); err != nil || HasTextTensors(cfg) != want {
			t.Errorf("%s: want %t (%v)", text, want, err)
		}
	}
}
