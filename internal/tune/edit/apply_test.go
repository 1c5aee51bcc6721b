package edit

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/config"
	"neso/internal/gpu"
	"neso/internal/pb"
	"neso/internal/tensor"
	"neso/internal/tune/search"
)

// A folder is that of an ONNX model "m", which takes x [-1, 4] and gives y [-1, 2].
type folder string

func newFolder(t *testing.T) folder {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "m")
	if err := errors.Join(os.MkdirAll(dir+"/1", 0o755), os.WriteFile(dir+"/1/model.onnx", []byte("model"), 0o644)); err != nil {
		t.Fatal(err)
	}
	return folder(dir)
}

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

// load completes a configuration as the server does.
func (f folder) load(t failer, text []byte) Model {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("%v in:\n%s", err, text)
		}
	}
	file := filepath.Join(string(f), "config.pbtxt")
	check(os.RemoveAll(file))
	if text != nil {
		check(os.WriteFile(file, text, 0o644))
	}
	opts := config.Options{AutoComplete: true, DefaultMaxBatchSize: 4, Devices: func() ([]*gpu.Device, error) { return nil, errors.New("no card") }}
	draft, err := config.Load(string(f), "")
	check(err)
	check(draft.Resolve("m", opts))
	float := tensor.DataType(pb.DataType_TYPE_FP32)
	served, _, err := draft.Complete(config.Description{
		Inputs:           []config.TensorSpec{{Name: "x", Type: float, Shape: tensor.Shape{-1, 4}}},
		Outputs:          []config.TensorSpec{{Name: "y", Type: float, Shape: tensor.Shape{-1, 2}}},
		DefaultInstances: 2,
	}, opts)
	check(err)
	return Model{Text: text, Served: served}
}

// asWritten is a model whose configuration is in force just as it is written.
func asWritten(t *testing.T, text string) Model {
	t.Helper()
	served := &pb.ModelConfig{}
	if err := prototext.Unmarshal([]byte(text), served); err != nil {
		t.Fatal(err)
	}
	served.Name = "m"
	return Model{Text: []byte(text), Served: served}
}

func checkApplied(t *testing.T, m Model, s search.Settings, want string) {
	t.Helper()
	got, err := m.Apply(s)
	if diff := cmp.Diff(want, string(got)); err != nil || diff != "" {
		t.Errorf("error %v (-want +got):\n%s", err, diff)
	}
}

func TestMovesRowsIntoTheBatch(t *testing.T) {
	m := newFolder(t).load(t, []byte(`# Ranks offers.
max_batch_size: 0  # as exported
input [
    { name: "x" data_type: TYPE_FP32 dims: [ -1, 2, 2 ] reshape { shape: [-1, 4] } }
]
output {
    name: "y"
    data_type: TYPE_FP32
    dims: -1
    dims: 2  # scores
}
model_warmup { name: "w" batch_size: 1 inputs { key: "x" value { data_type: TYPE_FP32 dims: [8, 2, 2] zero_data: true } } }
instance_group {
    kind: KIND_CPU
}`))
	s := search.Settings{Batch: 32, QueueDelay: 500 * time.Microsecond, Instances: 3, Threads: 1}
	checkApplied(t, m, s, `# Ranks offers.
max_batch_size: 1024  # as exported
input [
    { name: "x" data_type: TYPE_FP32 dims: [ 2, 2 ] reshape { shape: [4] } }
]
output {
    name: "y"
    data_type: TYPE_FP32
    dims: 2  # scores
}
model_warmup { name: "w" batch_size: 8 inputs { key: "x" value { data_type: TYPE_FP32 dims: [2, 2] zero_data: true } } }
instance_group {
    kind: KIND_CPU
    count: 3
}
dynamic_batching {
  preferred_batch_size: [ 32 ]
  max_queue_delay_microseconds: 500
}
parameters { key: "intra_op_thread_count" value { string_value: "1" } }
`)
	if caveats := m.Caveats(s); len(caveats) != 1 || !strings.Contains(caveats[0], "at most 1024 rows") {
		t.Errorf("caveats: %q", caveats)
	}
	m.Callers = []*pb.ModelConfig{{MaxBatchSize: 2000}}
	if got, _ := m.Apply(s); !strings.Contains(string(got), "max_batch_size: 2000 ") {
		t.Errorf("an ensemble's batches do not fit:\n%s", got)
	}
}

func TestWritesOutAMissingConfiguration(t *testing.T) {
	f := newFolder(t)
	m := f.load(t, nil)
	if got, err := m.Apply(m.Space(2).Original); got != nil || err != nil {
		t.Errorf("with no change: %q, %v", got, err)
	}
	const want = `name: "m"
platform: "onnxruntime_onnx"
backend: "onnxruntime"
max_batch_size: 16
input [
  { name: "x" data_type: TYPE_FP32 dims: [ 4 ] }
]
output [
  { name: "y" data_type: TYPE_FP32 dims: [ 2 ] }
]
dynamic_batching { }
default_model_filename: "model.onnx"
instance_group [ { count: 1 } ]
`
	checkApplied(t, m, search.Settings{Batch: 16, Instances: 1}, want)
	f.load(t, []byte(want))
}

func TestKeepsLineEndsAndWritesWhatTritonReads(t *testing.T) {
	const text = "\ufeff# Größe\r\nmax_batch_size: 8\r\ndynamic_batching {}\r\n"
	var wide []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, data := range [][]byte{[]byte(text), wide} {
		const want = "# Größe\r\nmax_batch_size: 8\r\ndynamic_batching { preferred_batch_size: [ 4 ] }\r\n"
		checkApplied(t, newFolder(t).load(t, data), search.Settings{Batch: 4, Instances: 2}, want)
		const wantDiff = "--- a/m\n+++ b/m\n@@ -1,3 +1,3 @@\n # Größe\n max_batch_size: 8\n-dynamic_batching {}\n+dynamic_batching { preferred_batch_size: [ 4 ] }\n"
		if got := Diff("m", data, []byte(want)); got != wantDiff {
			t.Errorf("diff:\n%s", got)
		}
		if got := Diff("m", data, []byte(text)); got != "" {
			t.Errorf("diff with no change:\n%s", got)
		}
	}
}

func TestSetsThreadsByTheBackendsOwnParameter(t *testing.T) {
	parameter := func(key, value string) string {
		return `parameters { key: "` + key + `" value { string_value: "` + value + "\" } }\n"
	}
	for _, c := range []struct{ backend, before, after string }{
		{"pytorch", "", parameter("INTRA_OP_THREAD_COUNT", "3")},
		{"pytorch", parameter("NUM_THREADS", "8"), parameter("NUM_THREADS", "3")},
		{"tensorflow", "", parameter("TF_NUM_INTRA_THREADS", "3")},
		{"openvino", parameter("NUM_STREAMS", "AUTO"), parameter("NUM_STREAMS", "2") + parameter("INFERENCE_NUM_THREADS", "6")},
		{"llamacpp", "", parameter("threads", "3")},
	} {
		head := `backend: "` + c.backend + "\" instance_group { count: 2 }\n"
		checkApplied(t, asWritten(t, head+c.before), search.Settings{Instances: 2, Threads: 3}, head+c.after)
	}
}

func TestSpaceLeavesOutWhatWouldChangeMeaning(t *testing.T) {
	const (
		onnx   = `backend: "onnxruntime" `
		rows   = `input { name: "x" dims: [-1, 4] } `
		sample = `model_warmup { batch_size: 1 inputs { key: "x" value { dims: [2, 4] input_data_file: "f" } } }`
	)
	for text, want := range map[string][3]int{ // the most batch, instances and threads
		onnx + rows:                             {256, 8, 4},
		onnx + rows + `output { dims: [-1] }`:   {0, 8, 4},
		onnx + rows + `output { dims: [1, 2] }`: {0, 8, 4},
		onnx + rows + `output { dims: [-1, 2] reshape { shape: [1, -1, 2] } }`: {0, 8, 4},
		onnx + rows + sample: {0, 8, 4},
		onnx + `input { dims: [-1, 8, 8] format: FORMAT_NCHW }`:                   {0, 8, 4},
		onnx + `max_batch_size: 512`:                                              {512, 8, 4},
		onnx + `max_batch_size: 8 sequence_batching {}`:                           {0, 8, 4},
		onnx + `max_batch_size: 8 instance_group [{ count: 1 }, { count: 1 }]`:    {256, 0, 4},
		`backend: "python" max_batch_size: 8`:                                     {256, 16, 0},
		`backend: "python" model_transaction_policy { decoupled: true }` + rows:   {0, 16, 0},
		`backend: "tensorrt" max_batch_size: 8 instance_group { kind: KIND_GPU }`: {8, 4, 0},
		`backend: "vllm"`:                          {},
		`max_batch_size: 8 ensemble_scheduling {}`: {},
	} {
		space := asWritten(t, text).Space(4)
		if got := [3]int{space.MaxBatch, space.MaxInstances, space.MaxThreads}; got != want {
			t.Errorf("%s: got %v, want %v", text, got, want)
		}
	}
	if space := asWritten(t, `sequence_batching {} instance_group { count: 3 }`).Space(4); space.MinInstances != 3 {
		t.Errorf("a model could hold fewer sequences: %+v", space)
	}
}

func TestRefusesSettingsThatDoNotApply(t *testing.T) {
	m := asWritten(t, `backend: "python" max_batch_size: 8 sequence_batching {} instance_group [{ count: 1 }, { count: 1 }]`)
	for s, want := range map[search.Settings]string{
		{Batch: 4, Instances: 2}:   `model "m": it cannot take batches of 4, as the most is 0`,
		{Instances: 3}:             `model "m": its instances cannot be changed from 2`,
		{Instances: 2, Threads: 1}: `model "m": backend "python" has no setting for threads`,
	} {
		if _, err := m.Apply(s); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestWarnsThatClassesComeByRow(t *testing.T) {
	m := asWritten(t, `input { name: "x" dims: [-1, 4] } output { name: "y" dims: [-1, 4] label_filename: "labels.txt" }`)
	if caveats := m.Caveats(search.Settings{Batch: 8, Instances: 1}); len(caveats) != 2 || !strings.Contains(caveats[1], "[rows, K]") {
		t.Errorf("got %q", caveats)
	}
}
