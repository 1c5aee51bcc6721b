package edit

import (
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/pb"
)

func TestRewriteKeepsCommentsAndLayout(t *testing.T) {
	const before = `# Ranks the feed.
platform: "pytorch_libtorch"
input [
  { name: "x"  dims: [ 4 ] }  # normalised
]
instance_group { kind: KIND_MODEL }  # one is enough
parameters { key: "INFERENCE_MODE" value { string_value: "true" } }
parameters { key: "neso.pin" value { string_value: "true" } }  # always warm
`
	const after = `# Ranks the feed.
input [
  { name: "x"  dims: [ 4 ] data_type: TYPE_FP32 }  # normalised
]
instance_group { kind: KIND_CPU }  # one is enough
parameters { key: "neso.pin" value { string_value: "true" } }  # always warm
backend: "onnxruntime"
output [
  { name: "y" }
]
max_batch_size: 0
`
	want := &pb.ModelConfig{}
	if err := prototext.Unmarshal([]byte(after), want); err != nil {
		t.Fatal(err)
	}
	if got, err := Rewrite([]byte(before), want); err != nil || string(got) != after {
		t.Errorf("got %v and\n%s", err, got)
	}
}
