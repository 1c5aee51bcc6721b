package inputs

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"neso/internal/pb"
	"neso/internal/tensor"
)

type declared = pb.ModelMetadataResponse_TensorMetadata

func metadataOf(inputs ...*declared) *pb.ModelMetadataResponse {
	return &pb.ModelMetadataResponse{Name: "m", Inputs: inputs}
}

var (
	batching = &pb.ModelConfig{MaxBatchSize: 4, Input: []*pb.ModelInput{{Name: "TEXT", Optional: true}}}
	tokens   = metadataOf(
		&declared{Name: "IDS", Datatype: "INT16", Shape: []int64{-1, -1}},
		&declared{Name: "TEXT", Datatype: "BYTES", Shape: []int64{-1, 1}})
)

func ids(shape tensor.Shape, values ...int16) tensor.Tensor {
	return tensor.Tensor{Name: "IDS", Type: tensor.Int16, Shape: shape, Data: tensor.AsBytes(values)}
}

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestGeneratesEveryDatatypeFromASeed(t *testing.T) {
	metadata := metadataOf()
	for name := range strings.SplitSeq(tensor.DataTypeNames, ", ") {
		metadata.Inputs = append(metadata.Inputs, &declared{Name: name, Datatype: name, Shape: []int64{-1, 5}})
	}
	for _, config := range []*pb.ModelConfig{batching, {}, nil} {
		generate := func(seed uint64) []Request {
			set, err := Build(metadata, config, Options{BatchSize: 3, Seed: seed, Count: 2})
			if err != nil {
				t.Fatal(err)
			}
			return set.Requests()
		}
		requests := generate(1)
		if len(requests) != 2 || !reflect.DeepEqual(requests, generate(1)) || reflect.DeepEqual(requests, generate(2)) {
			t.Fatal("want two requests that depend on the seed alone")
		}
		for _, input := range requests[1].Inputs {
			if err := input.Check(); err != nil || input.Shape.String() != "[3,5]" {
				t.Errorf("%s has shape %v: %v", input.Name, input.Shape, err)
			}
		}
		for _, index := range tensor.View[uint64](tensor.Find(requests[0].Inputs, "INT64").Data) {
			if index > 1 {
				t.Errorf("%d is not safe as an index", index)
			}
		}
	}
}

func TestReadsEveryFormOfARow(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "IDS", "\x01\x00\x02\x00")
	write(t, dir, "TEXT", "hi\r\n")
	paths := []string{dir}
	for _, text := range []string{
		`{"data": [{"TEXT": "hi", "IDS": [1, 2]}]}`,
		"\ufeff" + `{"data": [[{"IDS": [[1, 2]], "TEXT": [{"b64": "aGk="}]}]]}`,
		`{"data": [{"IDS": {"shape": [2], "content": [1, 2]}, "TEXT": {"b64": "AgAAAGhp"}}]}`,
		`{"data": [{"IDS": {"content": {"b64": "AQACAA=="}, "shape": [1, 2]}, "TEXT": ["hi"]}]}`,
	} {
		paths = append(paths, write(t, t.TempDir(), "in.json", text))
	}
	want := []Request{{Rows: 1, Inputs: []tensor.Tensor{
		ids(tensor.Shape{1, 2}, 1, 2),
		{Name: "TEXT", Type: tensor.Bytes, Shape: tensor.Shape{1, 1}, Data: []byte("\x02\x00\x00\x00hi")},
	}}}
	for i, path := range paths {
		set, err := Build(tokens, batching, Options{Data: []string{path}})
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, set.Requests()); diff != "" {
			t.Errorf("form %d: %s", i, diff)
		}
	}
}

func TestBatchesRowsOfTheSameShape(t *testing.T) {
	path := write(t, t.TempDir(), "in.json", `{"data": [{"IDS": [1]}, {"IDS": [2, 3]}, {"IDS": [4]}], "validation_data": []}`)
	set, err := Build(tokens, batching, Options{Data: []string{path}, BatchSize: 2})
	if err != nil {
		t.Fatal(err)
	}
	want := []Request{
		{Rows: 2, Inputs: []tensor.Tensor{ids(tensor.Shape{2, 1}, 1, 4)}},
		{Rows: 2, Inputs: []tensor.Tensor{ids(tensor.Shape{2, 2}, 2, 3, 2, 3)}},
	}
	if diff := cmp.Diff(want, set.Requests()); diff != "" {
		t.Error(diff)
	}
	if len(set.Notes) != 1 || !strings.Contains(set.Notes[0], "validation_data") {
		t.Errorf("notes are %q", set.Notes)
	}
}

func TestErrorsNameThePlaceAndTheFix(t *testing.T) {
	file := func(text string) Options { return Options{Data: []string{write(t, t.TempDir(), "in.json", text)}} }
	for want, options := range map[string]Options{
		"add --shape IDS:N":                      {},
		"max_batch_size of 4; lower -b":          {BatchSize: 5},
		"leave out the batch dimension":          {Shapes: map[string]tensor.Shape{"IDS": {2, 8}}},
		"a request would be larger":              {Shapes: map[string]tensor.Shape{"IDS": {1 << 40}}},
		"in.json': line 2: expected":             file("{\"data\":\n[}"),
		"in.json': data[1]: input 'IDS': line 1": file(`{"data": [{"IDS": [1]}, {"IDS": [70000]}]}`),
		"data[0][0]: input 'IDS' (INT16 [-1])":   file(`{"data": [[{"TEXT": "a"}]]}`),
		"did you mean 'TEXT'":                    file(`{"data": [{"TEXTS": "a"}]}`),
		"expected 3 elements":                    file(`{"data": [{"IDS": {"content": [1], "shape": [3]}}]}`),
	} {
		if _, err := Build(tokens, batching, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAShapesNameMayHaveAColon(t *testing.T) {
	shapes, err := ParseShapes([]string{"input:0:3,224"})
	if err != nil || shapes["input:0"].String() != "[3,224]" {
		t.Errorf("got %v, %v", shapes, err)
	}
}

func FuzzReadJSON(f *testing.F) {
	f.Add(`{"data": [{"IDS": {"shape": [2], "content": [1, 2]}, "TEXT": {"b64": "AgAAAGhp"}}]}`)
	f.Add(`{"data": [[{"IDS": [[1, 2]], "TEXT": [{"b64": "aGk="}]}]], "validation_data": [NaN]}`)
	f.Fuzz(func(t *testing.T, text string) {
		m, _ := describe(tokens, batching, nil, 2)
		var all contents
		if m.readJSON("in.json", []byte(text), &all) != nil {
			return
		}
		for _, samples := range append(all.streams, all.loose) {
			requests, _ := m.batch(samples)
			for _, request := range requests {
				for _, input := range request.Inputs {
					if err := input.Check(); err != nil {
						t.Fatal(err)
					}
				}
			}
		}
	})
}
