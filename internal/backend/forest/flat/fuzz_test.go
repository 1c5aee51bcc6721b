package flat

import (
	"errors"
	"slices"
	"testing"
	"unsafe"
)

// Whatever Open lets through can be walked: the answers may be wrong, but the only error is
// ErrDamaged. The checksum is made to fit, so that the checks behind it are reached.
func FuzzOpen(f *testing.F) {
	for seed := range uint64(2) {
		f.Add(newSample(seed, 2, 3).bytes(f))
	}
	f.Fuzz(func(t *testing.T, given []byte) {
		data := bytesOf(make([]uint64, len(given)/alignment))
		copy(data, given)
		reseal(data)
		forest, err := Open(data)
		if err != nil {
			if !errors.Is(err, ErrDamaged) {
				t.Fatal(err)
			}
			return
		}
		if forest.Features > 1<<10 {
			t.Skip("its rows are too large to be quick")
		}
		rows := slices.Repeat([]float32{-1, 0, 3}, forest.Features*lanes)[:forest.Features*(lanes+1)]
		p, out := forest.NewPredictor(), make([]float32, forest.Outputs()*max(lanes+1, forest.Features+1))
		if err = p.Predict(t.Context(), rows, out); err == nil && forest.CheckExplainable() == nil {
			err = p.Explain(t.Context(), rows[:forest.Features], out)
		}
		if err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
	})
}

func reseal(data []byte) {
	headers := view[header](data)
	if len(headers) == 0 {
		return
	}
	var parts [sections][]byte
	rest := data[unsafe.Sizeof(header{}):]
	for i, size := range headers[0].sizes {
		if size > uint64(len(rest)) {
			return
		}
		parts[i], rest = rest[:size], rest[int(size)+padding(int(size)):]
	}
	headers[0].checksum = checksum(&parts)
}
