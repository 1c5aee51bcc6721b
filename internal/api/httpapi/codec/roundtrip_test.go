package codec

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"neso/internal/infer"
	"neso/internal/tensor"
)

func TestMain(m *testing.M) {
	// Set before the command line is parsed, so that it can still choose another.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// roundTrip has encoding/json write a request and read the reply, and
// encoding/binary say what the tensor's bytes must be.
func roundTrip[T comparable](t *testing.T, kind tensor.DataType, element *rapid.Generator[T]) {
	var d Decoder
	t.Run(kind.String(), rapid.MakeCheck(func(t *rapid.T) {
		defer d.Reset()
		rows, columns := rapid.IntRange(0, 4).Draw(t, "rows"), rapid.IntRange(1, 5).Draw(t, "columns")
		values := rapid.SliceOfN(element, rows*columns, rows*columns).Draw(t, "values")
		name := rapid.String().Draw(t, "name")
		var want []byte
		flat := []any{}
		for _, value := range values {
			flat = append(flat, value)
			if text, ok := any(value).(string); ok {
				want = append(binary.LittleEndian.AppendUint32(want, uint32(len(text))), text...)
			} else {
				want, _ = binary.Append(want, binary.LittleEndian, value)
			}
		}
		var data any = flat
		if rows > 0 && rapid.Bool().Draw(t, "nested") {
			data = slices.Collect(slices.Chunk(flat, columns))
		}
		var members []string
		fields := map[string]any{"name": name, "datatype": kind.String(), "shape": []int{rows, columns}, "data": data}
		for _, key := range rapid.Permutation([]string{"name", "datatype", "shape", "data"}).Draw(t, "order") {
			value, _ := json.MarshalIndent(fields[key], "", " ")
			members = append(members, fmt.Sprintf("%q: %s", key, value))
		}
		// The first input leaves the second an odd offset to be aligned from.
		text := `{"inputs":[{"name":"odd","datatype":"BOOL","shape":[1],"data":[true]},{` + strings.Join(members, ",") + `}]}`

		var r infer.Request
		if err := d.Decode(&r, []byte(text), nil, testLimit); err != nil {
			t.Fatal(err)
		}
		if got := r.Inputs[1]; !bytes.Equal(got.Data, want) || got.Name != name || (rows > 0 && !got.Aligned()) {
			t.Fatalf("%s decodes to %+v, want %v aligned", text, got, want)
		}
		reply, _, err := d.AppendResponse(nil, &r, &infer.Response{Outputs: r.Inputs[1:]})
		if err != nil {
			t.Fatal(err)
		}
		var got struct {
			Outputs [1]struct {
				Name  string
				Shape [2]int
				Data  []T
			}
		}
		err = json.Unmarshal(reply, &got)
		if out := got.Outputs[0]; err != nil || out.Name != name || out.Shape != [2]int{rows, columns} || !slices.Equal(out.Data, values) {
			t.Fatalf("%s comes back as %s: %v", text, reply, err)
		}
	}))
}

func TestRoundTrips(t *testing.T) {
	roundTrip(t, tensor.Bool, rapid.Bool())
	roundTrip(t, tensor.Uint8, rapid.Uint8())
	roundTrip(t, tensor.Uint16, rapid.Uint16())
	roundTrip(t, tensor.Uint32, rapid.Uint32())
	roundTrip(t, tensor.Uint64, rapid.Uint64())
	roundTrip(t, tensor.Int8, rapid.Int8())
	roundTrip(t, tensor.Int16, rapid.Int16())
	roundTrip(t, tensor.Int32, rapid.Int32())
	roundTrip(t, tensor.Int64, rapid.Int64())
	roundTrip(t, tensor.FP32, rapid.Float32())
	roundTrip(t, tensor.FP64, rapid.Float64())
	roundTrip(t, tensor.Bytes, rapid.String())
}

func FuzzDecode(f *testing.F) {
	for _, c := range refusals {
		if len(c.text) < 1024 {
			f.Add([]byte(c.text), []byte(c.binary))
		}
	}
	f.Add(tinyRequest(), []byte{})
	f.Add([]byte(oneInput("BYTES", "[1,2]", `[["\u00e9\n",""]]`)), []byte{})
	f.Fuzz(func(t *testing.T, text, binary []byte) {
		var d Decoder
		var r infer.Request
		if err := d.Decode(&r, text, binary, testLimit); err != nil {
			if code := infer.CodeOf(err); code != infer.InvalidArgument && code != infer.Unsupported {
				t.Fatalf("the client's mistake has code %d: %v", code, err)
			}
			return
		}
		extended := bytes.Contains(text, []byte("NaN")) || bytes.Contains(text, []byte("Inf"))
		if !extended && !json.Valid(bytes.TrimPrefix(text, []byte(byteOrderMark))) {
			t.Fatal("accepted what is not JSON")
		}
		if bytes.Contains(text, []byte("binary_data")) || len(d.Spans()) > 0 {
			return
		}
		// A reply's outputs have the form of inputs, and must decode to the same bytes.
		reply, _, err := d.AppendResponse(nil, &infer.Request{}, &infer.Response{Outputs: r.Inputs})
		if err != nil {
			t.Fatal(err)
		}
		var again infer.Request
		if err := new(Decoder).Decode(&again, bytes.Replace(reply, []byte("outputs"), []byte("inputs"), 1), nil, testLimit); err != nil {
			t.Fatal(err)
		}
		if !reflect.DeepEqual(r.Inputs, again.Inputs) {
			t.Fatalf("%+v comes back as %+v", r.Inputs, again.Inputs)
		}
	})
}

func FuzzDecodeRaw(f *testing.F) {
	f.Add([]byte("abcdefgh"), uint8(tensor.FP32), int8(-1), int8(2), true)
	f.Add([]byte("text"), uint8(tensor.Bytes), int8(1), int8(1), false)
	f.Fuzz(func(t *testing.T, body []byte, kind uint8, first, second int8, batched bool) {
		cfg := rawModel(tensor.DataType((kind-1)%uint8(tensor.BF16)+1), 0, int64(max(first, -1)), int64(max(second, -1)))
		if batched {
			cfg.MaxBatchSize = 4
		}
		var r infer.Request
		if new(Decoder).DecodeRaw(&r, body, cfg) == nil {
			if err := r.Inputs[0].Check(); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func FuzzNumber(f *testing.F) {
	for _, seed := range []string{"0", "-1.5e-7", "16777217", "0.10000000149011612", "18446744073709551615", "01", "1e"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Trim(text, "-+.eE0123456789") != "" || strings.ContainsAny(text, `"[{ `) {
			return
		}
		if json.Valid([]byte(text)) {
			checkNumber(t, text)
		} else if _, ok := scanNumber(text); ok {
			t.Fatalf("%q is read as a number", text)
		}
	})
}

// tinyRequest is one row of 16 FP32 values, as Python prints them.
func tinyRequest() []byte {
	random := rand.New(rand.NewPCG(1, 1))
	values := make([]float64, 16)
	for i := range values {
		values[i] = float64(float32(random.NormFloat64()))
	}
	data, _ := json.Marshal(values)
	return []byte(oneInput("FP32", "[1,16]", string(data)))
}

func TestASteadyLoadAllocatesNothing(t *testing.T) {
	var d Decoder
	var r infer.Request
	var reply []byte
	text := tinyRequest()
	allocations := testing.AllocsPerRun(10, func() {
		if err := d.Decode(&r, text, nil, testLimit); err != nil {
			t.Fatal(err)
		}
		reply, _, _ = d.AppendResponse(reply[:0], &r, &infer.Response{Outputs: r.Inputs})
		d.Reset()
	})
	if allocations != 0 {
		t.Errorf("a request costs %v allocations", allocations)
	}
}

func BenchmarkDecodeTiny(b *testing.B) {
	var d Decoder
	var r infer.Request
	text := tinyRequest()
	for b.Loop() {
		if err := d.Decode(&r, text, nil, testLimit); err != nil {
			b.Fatal(err)
		}
		d.Reset()
	}
}

func BenchmarkEncodeTiny(b *testing.B) {
	var d Decoder
	var r infer.Request
	if err := d.Decode(&r, tinyRequest(), nil, testLimit); err != nil {
		b.Fatal(err)
	}
	var reply []byte
	for b.Loop() {
		reply, _, _ = d.AppendResponse(reply[:0], &r, &infer.Response{Outputs: r.Inputs})
	}
}
