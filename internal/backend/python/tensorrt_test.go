package python

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"neso/internal/gpu/gputest"
)

func TestTensorRTKeepsTheContractOverAStandIn(t *testing.T) {
	if testing.Short() {
		t.Skip("needs Python")
	}
	// A process loads one driver for good, and the other tests are to find no cards.
	const alone = "NESO_TEST_ALONE"
	if os.Getenv(alone) == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env, child.Stdout, child.Stderr = append(os.Environ(), alone+"=1"), t.Output(), t.Output()
		if err := child.Run(); err != nil {
			t.Fatal(err)
		}
		return
	}
	gputest.Simulate(t)
	standIn, err := filepath.Abs("../../../e2e/stand_ins/tensorrt_engine")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("PYTHONPATH", standIn)
	keepsContract(t, "contract_tensorrt.py", "model.plan")
}
