package python

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"neso/internal/backend"
	"neso/internal/backend/backendtest"
	"neso/internal/observe"
	"neso/internal/pb"
	"neso/internal/runtimes"
)

// The first half of this has auto_complete_config and does not parse, so that Open
// fails as the contract asks.
const addSub = `import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        return config

    def execute(self, requests):
        return [
            pb_utils.InferenceResponse(
                [
                    pb_utils.Tensor("SUM", a.as_numpy() + b.as_numpy()),
                    pb_utils.Tensor("DIFFERENCE", a.as_numpy() - b.as_numpy()),
                ]
            )
            for a, b in (request.inputs() for request in requests)
        ]
`

func TestContract(t *testing.T) {
	b := New(Options{Runtimes: &runtimes.Finder{}, AutoComplete: true, Threads: 1, Metrics: &observe.Custom{}, Log: slog.New(slog.DiscardHandler)})
	defer b.Close()
	backendtest.Run(t, backendtest.Subject{Backend: b, File: "model.py", Content: []byte(addSub)})
}

func TestOnlyAPlainClassIsKnownNotToComplete(t *testing.T) {
	for source, want := range map[string]bool{
		"class TritonPythonModel:\n  pass":                            false,
		"import x\r\nclass TritonPythonModel(object) :\r\n  pass":     false,
		"class TritonPythonModel:\n  def auto_complete_config(c): c":  true,
		"class TritonPythonModel(Base):\n  pass":                      true,
		"@completing\nclass TritonPythonModel:\n  pass":               true,
		"from shared import TritonPythonModel":                        true,
		"class Other:\n  pass\nTritonPythonModel = make_class(Other)": true,
	} {
		if got := mayComplete([]byte(source)); got != want {
			t.Errorf("%q: got %v", source, got)
		}
	}
}

func TestSizeCountsEachInstanceAndNoEnvironment(t *testing.T) {
	dir := t.TempDir()
	for name, size := range map[string]int{
		"1/weights": 1000, "vocabulary/words": 100,
		"2/weights": 7, "env.tar.gz": 7, "1/venv/pyvenv.cfg": 7, "1/venv/lib/big": 7,
	} {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, make([]byte, size), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := new(Backend).Size(backend.Spec{Dir: dir, VersionDir: filepath.Join(dir, "1"), Config: &pb.ModelConfig{
		InstanceGroup: []*pb.ModelInstanceGroup{{Count: 2}, {}},
		Parameters:    map[string]*pb.ModelParameter{"EXECUTION_ENV_PATH": {StringValue: "$$TRITON_MODEL_DIRECTORY/env.tar.gz"}},
	}})
	if want := int64(3 * (interpreterSize + 1100)); got != want || err != nil {
		t.Errorf("got %d, %v; want %d", got, err, want)
	}
}
