package flat

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// use may get wrong answers, but no error other than ErrDamaged.
func use(t *testing.T, f *Forest, rows []float32) (failed bool) {
	p, out := f.NewPredictor(), make([]float32, len(rows)/features*outputs*(features+1))
	err := errors.Join(p.Predict(t.Context(), rows, out), p.Explain(t.Context(), rows[:features], out))
	if err != nil && !errors.Is(err, ErrDamaged) {
		t.Fatal(err)
	}
	return err != nil
}

func TestNoDamageGetsPastOpenToCrashOrHang(t *testing.T) {
	for seed := range uint64(2) {
		s := newSample(seed, 2, 9)
		sound, rows := s.bytes(t), s.rows(lanes+1)
		for at := range sound {
			if _, err := Open(sound[:at]); !errors.Is(err, ErrDamaged) {
				t.Fatalf("cut to %d bytes: %v", at, err)
			}
			for _, flip := range []byte{1, 0xf0} {
				data := slices.Clone(sound)
				data[at] ^= flip
				f, err := Open(data)
				if err != nil {
					continue
				}
				for _, n := range f.nodes {
					if int(n.left)+1 >= len(f.nodes) || int(n.column)+lanes > len(f.columns)*lanes {
						t.Fatalf("byte %d ^ %#x: the node %+v was let through", at, flip, n)
					}
				}
				use(t, f, rows)
			}
		}
	}
}

func TestNodesInACircleEndAnExplanation(t *testing.T) {
	s := newSample(1, 1, 200)
	f, err := Open(s.bytes(t))
	must(t, err)
	for i := range f.nodes {
		f.nodes[i].left, f.nodes[i].column = 1, lanes
	}
	for i := range f.shares {
		f.shares[i] = 0.5
	}
	if !use(t, f, s.rows(lanes)) {
		t.Error("the circle went unnoticed")
	}
}

func TestAFileCutShortUnderItsMappingIsAnError(t *testing.T) {
	s := newSample(1, 10, 10)
	data, path := s.bytes(t), filepath.Join(t.TempDir(), "forest")
	must(t, os.WriteFile(path, data, 0o600))
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	mapping, err := unix.Mmap(int(file.Fd()), 0, len(data), unix.PROT_READ, unix.MAP_SHARED)
	must(t, err)
	defer func() { must(t, unix.Munmap(mapping)) }()
	f, err := Open(mapping)
	must(t, err)

	must(t, os.Truncate(path, 0))
	if _, err := Open(mapping); !use(t, f, s.rows(lanes)) || !errors.Is(err, ErrDamaged) {
		t.Error("the fault went unnoticed")
	}
}
