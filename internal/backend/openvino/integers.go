package openvino

import (
	"fmt"
	"math"

	"neso/internal/tensor"
)

// checkIntegers refuses a value that the CPU plugin would silently wrap, as it computes
// every wider integer as an INT32.
func checkIntegers(t *tensor.Tensor) error {
	switch t.Type {
	case tensor.Int64:
		return checkRange(tensor.View[int64](t.Data), math.MinInt32)
	case tensor.Uint64:
		return checkRange(tensor.View[uint64](t.Data), 0)
	case tensor.Uint32:
		return checkRange(tensor.View[uint32](t.Data), 0)
	default:
		return nil
	}
}

func checkRange[T int64 | uint64 | uint32](values []T, least T) error {
	for i, value := range values {
		if value < least || value > math.MaxInt32 {
			return fmt.Errorf("element %d is %d, and OpenVINO computes integers as INT32", i, value)
		}
	}
	return nil
}
