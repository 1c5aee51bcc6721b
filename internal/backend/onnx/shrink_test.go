package onnx_test

import (
	"io/fs"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"neso/internal/backend/onnx"
	"neso/internal/backend/onnx/onnxtest"
	"neso/internal/memory"
	"neso/internal/tensor"
)

// A machine has no known limit until it is made small.
type machine struct{ small atomic.Bool }

func (m *machine) Open(name string) (fs.File, error) {
	if !m.small.Load() {
		return nil, fs.ErrNotExist
	}
	return fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal: 262144 kB\nMemAvailable: 102400 kB\n")}}.Open(name)
}

var thisMachine machine

// The runtime keeps the guard that it is opened with.
func init() { memory.Process = memory.NewGuard(&thisMachine) }

func TestWorkingMemoryIsReturnedOnlyWhenItIsShort(t *testing.T) {
	const width, rows = 250, 32 << 10
	defer thisMachine.small.Store(false)
	for _, small := range []bool{false, true} {
		thisMachine.small.Store(small)
		spec := rotation(t, width)
		model := must(onnx.New(onnxtest.Options()).Open(t.Context(), spec))
		instance := instanceOf(t, model, spec)
		x := row("X", make([]float32, rows*width))
		x.Shape = tensor.Shape{rows, width}
		expectAnswer(t, instance, make([]float32, rows*width), x)
		if kept := model.Memory().Private; (kept < 4*rows*width) != small {
			t.Errorf("on a small machine (%v), it kept %d bytes", small, kept)
		}
		expectRotation(t, instance, width)
		_, _ = instance.Close(), model.Close()
	}
}
