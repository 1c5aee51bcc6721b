package cache

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"neso/internal/infer"
	"neso/internal/tensor"
)

func sampleRequest() *infer.Request {
	return &infer.Request{
		Inputs:     []tensor.Tensor{bytesTensor("a", "12"), bytesTensor("b", "34")},
		Outputs:    []infer.RequestedOutput{{Name: "x"}, {Name: "y"}},
		Parameters: infer.Parameters{{Key: "p", Value: int64(1)}, {Key: "q", Value: "r"}},
	}
}

func TestTheKeyCoversAllThatBearsOnTheAnswer(t *testing.T) {
	seen := map[key]string{
		keyOf("other", Identity{}, sampleRequest()):               "build",
		keyOf("", Identity{Digest: [32]byte{1}}, sampleRequest()): "model",
	}
	for name, change := range map[string]func(*infer.Request){
		"nothing":            func(*infer.Request) {},
		"name":               func(r *infer.Request) { r.Inputs[0].Name = "c" },
		"type":               func(r *infer.Request) { r.Inputs[0].Type = tensor.Int8 },
		"a row":              func(r *infer.Request) { r.Inputs[0].Shape = tensor.Shape{1, 2} },
		"a column":           func(r *infer.Request) { r.Inputs[0].Shape = tensor.Shape{2, 1} },
		"bytes":              func(r *infer.Request) { r.Inputs[1].Data[1]++ },
		"a byte moved":       func(r *infer.Request) { r.Inputs[0].Data, r.Inputs[1].Data = []byte("1"), []byte("234") },
		"an input left out":  func(r *infer.Request) { r.Inputs = r.Inputs[:1] },
		"all outputs":        func(r *infer.Request) { r.Outputs = nil },
		"outputs joined":     func(r *infer.Request) { r.Outputs = []infer.RequestedOutput{{Name: "xy"}} },
		"another number":     func(r *infer.Request) { r.Parameters[0].Value = int64(2) },
		"an unsigned number": func(r *infer.Request) { r.Parameters[0].Value = uint64(1) },
		"a float":            func(r *infer.Request) { r.Parameters[0].Value = 1.0 },
		"a string":           func(r *infer.Request) { r.Parameters[0].Value = "1" },
		"a header":           func(r *infer.Request) { r.Headers = infer.Parameters{{Key: "tenant", Value: "a"}} },
		"a flag":             func(r *infer.Request) { r.Parameters[0].Value = true },
		"a letter moved":     func(r *infer.Request) { r.Parameters[1] = infer.Parameter{Key: "qr", Value: ""} },
	} {
		r := sampleRequest()
		change(r)
		k := keyOf("", Identity{}, r)
		if other, taken := seen[k]; taken {
			t.Errorf("%q and %q have one key", name, other)
		}
		seen[k] = name
	}

	r := sampleRequest()
	slices.Reverse(r.Outputs)
	slices.Reverse(r.Parameters)
	r.ID, r.Priority, r.Outputs[0].Classes = "id", 1, 3
	if got := seen[keyOf("", Identity{Swaps: 1}, r)]; got != "nothing" || r.Outputs[0].Name != "y" {
		t.Errorf("a request that differs in nothing that counts has the key of %q, and the outputs %v", got, r.Outputs)
	}
}

func sampleAnswer() *answer {
	return &answer{
		outputs: []tensor.Tensor{bytesTensor("x", "abc"), {Name: "y", Type: tensor.Bytes, Shape: tensor.Shape{1, 1}, Data: tensor.AppendString(nil, "\xff")}},
		parameters: infer.Parameters{
			{Key: "a", Value: true}, {Key: "b", Value: int64(-1)}, {Key: "c", Value: uint64(1)}, {Key: "d", Value: 0.5}, {Key: "e", Value: "text"},
		},
	}
}

func TestAnEntryComesBackWholeOrNotAtAll(t *testing.T) {
	data, err := encode(key{1}, sampleAnswer())
	if err != nil {
		t.Fatal(err)
	}
	got, err := decode(key{1}, data)
	if diff := cmp.Diff(sampleAnswer(), got, cmp.AllowUnexported(answer{}, tensor.Block{})); err != nil || diff != "" {
		t.Fatal(err, diff)
	}
	if _, err := decode(key{2}, data); err == nil {
		t.Error("an entry was taken under another key")
	}
	for i := range data {
		damaged := slices.Clone(data)
		damaged[i] ^= 1
		for _, bad := range [][]byte{damaged, data[:i]} {
			if _, err := decode(key{1}, bad); err == nil {
				t.Errorf("damage at byte %d went unnoticed", i)
			}
		}
	}
}

// FuzzDecode seals its input, so that it gets past the checksum.
func FuzzDecode(f *testing.F) {
	data, err := encode(key{}, sampleAnswer())
	if err != nil {
		f.Fatal(err)
	}
	f.Add(data[headerSize:])
	f.Fuzz(func(t *testing.T, body []byte) {
		data := append(make([]byte, headerSize), body...)
		seal(key{}, data)
		a, err := decode(key{}, data)
		if err != nil {
			return
		}
		for i := range a.outputs {
			if err := a.outputs[i].Check(); err != nil {
				t.Error(err)
			}
		}
		if _, err := encode(key{}, a); err != nil {
			t.Error(err)
		}
	})
}

func BenchmarkKey(b *testing.B) {
	r := &infer.Request{Inputs: []tensor.Tensor{bytesTensor("a", string(make([]byte, 1<<20)))}}
	b.SetBytes(1 << 20)
	for b.Loop() {
		keyOf("", Identity{}, r)
	}
}
