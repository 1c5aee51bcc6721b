package codec

import (
	"strings"
	"testing"
	"testing/fstest"

	"neso/internal/infer"
	"neso/internal/memory"
	"neso/internal/tensor"
)

func TestAReplyThatWouldNotFitInMemoryIsRefused(t *testing.T) {
	defer func(g *memory.Guard) { memory.Process = g }(memory.Process)
	memory.Process = memory.NewGuard(fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal: 65536 kB\nMemAvailable: 65536 kB\n")}})
	response := &infer.Response{Outputs: []tensor.Tensor{{Name: "Y", Type: tensor.Bool, Shape: tensor.Shape{20 << 20}, Data: make([]byte, 20<<20)}}}

	_, _, err := new(Decoder).AppendResponse(nil, &infer.Request{}, response)
	if infer.CodeOf(err) != infer.Unavailable || !strings.Contains(err.Error(), "binary") {
		t.Errorf("in JSON: got %v", err)
	}
	reply, jsonLength, err := (&Decoder{binaryByDefault: true}).AppendResponse(nil, &infer.Request{}, response)
	if err != nil || len(reply)-jsonLength != 20<<20 {
		t.Errorf("in binary: got %d bytes and %v", len(reply)-jsonLength, err)
	}
}
