package python

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"neso/internal/backend/backendtest"
	"neso/internal/observe"
	"neso/internal/runtimes"
)

func TestVLLMKeepsTheContractOverAStandIn(t *testing.T) {
	runOverStandIn(t, "model.json", `{"model": ".", "max_model_len": 1000}`)
}

func TestTensorRTLLMKeepsTheContractOverAStandIn(t *testing.T) {
	// The contract cuts it in half, which has to be inside the quotes.
	runOverStandIn(t, "model.yaml", `model: "./././././"`)
}

func runOverStandIn(t *testing.T, file, content string) {
	if testing.Short() {
		t.Skip("needs Python")
	}
	python := os.Getenv("NESO_TEST_PYTHON")
	if python == "" {
		t.Fatal("set NESO_TEST_PYTHON to a Python that has requirements/dev.txt, as 'make test-go' does")
	}
	standIns, err := filepath.Abs("../../../e2e/stand_ins/engines")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("PYTHONPATH", standIns+string(filepath.ListSeparator)+filepath.Join(standIns, "quick"))
	t.Setenv("STAND_IN_LOG", filepath.Join(t.TempDir(), "log"))
	b := New(Options{
		Runtimes: &runtimes.Finder{Python: python, Offline: true}, AutoComplete: true, Threads: 1,
		Metrics: &observe.Custom{}, Log: slog.New(slog.DiscardHandler),
	})
	defer b.Close()
	backendtest.Run(t, backendtest.Subject{Backend: b, File: file, Content: []byte(content), Language: true})
}
