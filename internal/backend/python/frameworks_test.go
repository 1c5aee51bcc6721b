package python

import (
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"neso/internal/backend/backendtest"
	"neso/internal/observe"
	"neso/internal/runtimes"
)

// keepsContract tests a real framework, on the file that a script in testdata writes.
func keepsContract(t *testing.T, script, file string) {
	if testing.Short() {
		t.Skip("needs the framework")
	}
	python := os.Getenv("NESO_TEST_PYTHON")
	if python == "" {
		t.Fatal("set NESO_TEST_PYTHON to a Python that has requirements/dev.txt, as 'make test-go' does")
	}
	path := filepath.Join(t.TempDir(), file)
	if output, err := exec.CommandContext(t.Context(), python, filepath.Join("testdata", script), path).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	b := New(Options{
		Runtimes: &runtimes.Finder{Python: python, Offline: true}, AutoComplete: true, Threads: 1,
		Metrics: &observe.Custom{}, Log: slog.New(slog.DiscardHandler),
	})
	defer b.Close()
	backendtest.Run(t, backendtest.Subject{Backend: b, File: file, Content: content})
}

func TestTensorFlowKeepsTheContract(t *testing.T) {
	keepsContract(t, "contract_tensorflow.py", "model.graphdef")
}

func TestPyTorchKeepsTheContract(t *testing.T) {
	keepsContract(t, "contract_pytorch.py", "model.pt")
}
