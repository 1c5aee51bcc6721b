package openvino

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"neso/internal/backend/backendtest"
	"neso/internal/tensor"
)

func TestFailuresSideBySideKeepTheirOwnMessages(t *testing.T) {
	if testing.Short() {
		t.Skip("needs OpenVINO")
	}
	spec, _ := specWith("", 4)
	spec.VersionDir, spec.Config.DefaultModelFilename = t.TempDir(), "model.xml"
	if err := os.WriteFile(filepath.Join(spec.VersionDir, "model.xml"), addSubIR(), 0o600); err != nil {
		t.Fatal(err)
	}
	opened, err := New(backendtest.Options(&Definition, 4)).Open(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	defer opened.Close()
	var callers sync.WaitGroup
	defer callers.Wait()
	for caller := range 4 {
		run, err := opened.(*model).prober(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		axis, wrong := caller%2, tensor.Shape{2, 2}
		wrong[axis] = 3
		inputs := []tensor.Tensor{
			{Name: backendtest.InputA, Type: tensor.FP32, Shape: tensor.Shape{2, 2}, Data: tensor.AsBytes(make([]float32, 4))},
			{Name: backendtest.InputB, Type: tensor.FP32, Shape: wrong, Data: tensor.AsBytes(make([]float32, 6))},
		}
		callers.Go(func() {
			for range 300 {
				if _, err := run(inputs); err == nil || !strings.Contains(err.Error(), fmt.Sprint("dim index: ", axis)) {
					t.Errorf("a mismatch on axis %d gave: %v", axis, err)
					return
				}
			}
		})
	}
}
