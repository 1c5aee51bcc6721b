package codec

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// A trickle gives its text a step at a time. It moves the buffer each time, and spoils the old one.
type trickle struct {
	text       string
	step, most int
}

func (s *trickle) Borrow(size int) ([]byte, error) { return make([]byte, 0, size), nil }

func (s *trickle) Append(buffer []byte) ([]byte, error) {
	if s.text == "" {
		return buffer, io.EOF
	}
	n := min(s.step, len(s.text))
	moved := slices.Concat(buffer, []byte(s.text[:n]))
	clear(buffer)
	s.text, s.most = s.text[n:], max(s.most, len(moved))
	return moved, nil
}

// wantStreamedAsWhole returns the most text that was held at once.
func wantStreamedAsWhole(t *testing.T, text string, step int) int {
	t.Helper()
	const limit = 1 << 20
	var whole, streamed Decoder
	var want, got infer.Request
	source := &trickle{text: text, step: step}
	wantErr := whole.Decode(&want, []byte(text), nil, limit)
	err := streamed.DecodeStream(&got, nil, source, len(text), limit)
	// A message quotes the text that follows, and may name an input that is named later.
	if (err == nil) != (wantErr == nil) || err != nil && whole.errPos != streamed.errPos+streamed.window.dropped {
		t.Fatalf("%.80s in steps of %d: got %v, want %v", text, step, err, wantErr)
	}
	if err == nil && fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%.80s in steps of %d: got %.300v, want %.300v", text, step, got.Inputs, want.Inputs)
	}
	return source.most
}

func counting(count int) string {
	return strings.ReplaceAll(fmt.Sprint(slices.Collect(func(yield func(int) bool) {
		for i := 0; i < count && yield(i); {
			i++
		}
	})), " ", ", ")
}

func TestStreamedTensorsDropTheirText(t *testing.T) {
	row := counting(10_000)
	rows := "[" + row + ",\n" + row + "]"
	large := `{"name":"x","datatype":"FP32","shape":[2,10000],"data":` + rows + "}"
	for _, c := range []struct {
		inputs string
		drops  bool
	}{
		{large, true},
		{large + `,{"name":"s","datatype":"BYTES","shape":[2],"data":["a,\\",",\","]},` + strings.Replace(large, "FP32", "INT64", 1), true},
		{strings.Replace(large, "9998", "x", 1), true},
		{strings.Replace(large, "[2,", "[3,", 1), true},
		{strings.Replace(large, "10000]", "9000]", 1), true},
		{`{"data":` + rows + `,"datatype":"FP32","name":"x","shape":[2,10000]},` + large, false},
	} {
		for _, step := range []int{333, 4096} {
			if held := wantStreamedAsWhole(t, `{"inputs":[`+c.inputs+`],"id":"a"}`, step); c.drops && held > 4*step {
				t.Errorf("%.80s: held %d bytes in steps of %d", c.inputs, held, step)
			}
		}
	}
	for _, end := range []string{"", ",", "]]}]},"} {
		wantStreamedAsWhole(t, `{"inputs":[`+strings.TrimSuffix(large, "]]}")+end, 333)
	}
}

func TestStreamedErrorGivesItsPlaceInTheBody(t *testing.T) {
	text := oneInput("FP32", "[20000]", strings.Replace(counting(20_000), "19998", "?", 1))
	err := new(Decoder).DecodeStream(new(infer.Request), nil, &trickle{text: text, step: 999}, len(text), 1<<20)
	if want := fmt.Sprintf("at byte %d of", strings.Index(text, "?")); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func FuzzDecodeStream(f *testing.F) {
	f.Add(oneInput("BYTES", "[2]", `["a,\\", ",\","]`), uint8(0))
	f.Add(byteOrderMark+`{"x":{"a":[1,{}],"b":","},"inputs":[{"data":[[1],[2]],"shape":[2,1],"name":"x","datatype":"INT8"}],"parameters":{"a":1,"b":"c"}} `, uint8(2))
	f.Add(`{"inputs":[],}`, uint8(12))
	f.Fuzz(func(t *testing.T, text string, step uint8) { wantStreamedAsWhole(t, text, int(step)+1) })
}

func TestOutlineWritesTheSameBody(t *testing.T) {
	data := bytes.Repeat([]byte("01234567"), leastUnprinted/8+1)
	large := tensor.Tensor{Name: "a", Type: tensor.Int64, Shape: tensor.Shape{int64(len(data) / 8)}, Data: data}
	small := tensor.Tensor{Name: "b", Type: tensor.Uint8, Shape: tensor.Shape{2}, Data: data[:2]}
	r, response := &infer.Request{Model: "m"}, &infer.Response{Outputs: []tensor.Tensor{large, small, large}}
	for outputs, sized := range map[string]bool{
		`[]`: false,
		`[{"name":"a","parameters":{"binary_data":true}},{"name":"b"}]`: true,
		`[{"name":"a"},{"name":"b","parameters":{"binary_data":true}}]`: true,
	} {
		var d Decoder
		if err := d.Decode(r, []byte(`{"inputs":[],"outputs":`+outputs+"}"), nil, testLimit); err != nil {
			t.Fatal(err)
		}
		want, jsonLength, _ := d.AppendResponse(nil, r, response)
		outline, err := d.Outline(nil, r, response)
		var got bytes.Buffer
		if err != nil || outline.Write(&got) != nil || !bytes.Equal(got.Bytes(), want) {
			t.Errorf("%s: got %d bytes, want %d: %v", outputs, got.Len(), len(want), err)
		}
		if sized && (outline.Size() != len(want) || len(outline.JSON) != jsonLength) || !sized && (outline.Size() != -1 || len(outline.JSON) > 1000) {
			t.Errorf("%s: the size is %d, with %d bytes of JSON", outputs, outline.Size(), len(outline.JSON))
		}
	}
}
