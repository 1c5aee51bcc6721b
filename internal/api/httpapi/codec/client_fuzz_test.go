package codec

import (
	"bytes"
	"slices"
	"testing"
)

// An output that a client reads, and finds whole, is read the same when it is sent as binary.
func FuzzDecodeOutputs(f *testing.F) {
	f.Add(`{"model_name": "m", "outputs": [{"name": "a", "datatype": "FP16", "shape": [1, 2], "data": [[1, 2.5]]},
		{"name": "b", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": 5}}]}`, []byte("\x01\x00\x00\x00x"))
	f.Add(`{"outputs": [{"data": ["a", "\u00e9"], "shape": [2000000000000], "datatype": "BYTES", "name": "a"}]}`, []byte{})
	f.Add(`{"outputs": [{"name": "a", "datatype": "INT64", "shape": [2000000000000], "data": [1]}]}`, []byte{})
	f.Fuzz(func(t *testing.T, text string, binary []byte) {
		outputs, err := DecodeOutputs([]byte(text), binary)
		for i := 0; err == nil && i < len(outputs); i++ {
			want := &outputs[i]
			if want.Check() != nil {
				continue
			}
			sent, _ := AppendRequestTail([]byte("{"), outputs[i:i+1], true, nil, false)
			got, err := DecodeOutputs(bytes.Replace(sent, []byte("inputs"), []byte("outputs"), 1), want.Data)
			if err != nil || got[0].Type != want.Type || !slices.Equal(got[0].Shape, want.Shape) || !bytes.Equal(got[0].Data, want.Data) {
				t.Errorf("%s gave %v, %v", sent, got, err)
			}
		}
	})
}
