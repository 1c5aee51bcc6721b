package cuda_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"

	"neso/internal/gpu/gputest"
	"neso/internal/native/cuda"
)

func TestBindingMatchesHeader(t *testing.T) { gputest.CheckClaims(t, "cuda.h", cuda.Claims()) }

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func random(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func alloc(tb testing.TB, d *cuda.Device, size int) []byte {
	address, err := d.Alloc(size)
	must(tb, err)
	tb.Cleanup(func() { must(tb, d.Free(address)) })
	return address.Bytes(size)
}

func wantOn(tb testing.TB, d *cuda.Device, memory, want []byte) {
	tb.Helper()
	got := make([]byte, len(want))
	if err := d.Copy(cuda.Copy{To: got, From: memory[:len(want)], FromDevice: true}); err != nil || !bytes.Equal(got, want) {
		tb.Errorf("the %d bytes on the card differ; error %v", len(want), err)
	}
}

func TestGPUUploadsEveryByteOfEveryPart(t *testing.T) {
	d := gputest.Cards(t)[0]
	var uploads sync.WaitGroup
	for _, sizes := range [][]int{{}, {0, 1, 2 << 20, 0, 2<<20 + 1, 77}, {70<<20 + 3}} {
		var parts []cuda.Copy
		for i, size := range sizes {
			parts = append(parts, cuda.Copy{To: alloc(t, d, size), From: random(byte(i), size)})
		}
		uploads.Go(func() {
			if err := d.Upload(parts...); err != nil {
				t.Error(err)
			}
			for _, part := range parts {
				wantOn(t, d, part.To, part.From)
			}
		})
	}
	uploads.Wait()
}

func TestGPUMemoryThatIsSharedOutlivesItsMaker(t *testing.T) {
	d, data := gputest.Cards(t)[0], random(1, 3<<20)
	made, file, err := d.Share(len(data))
	must(t, err)
	size := len(made.Memory)
	must(t, d.Copy(cuda.Copy{To: made.Memory, From: data, ToDevice: true}))
	must(t, made.Close())
	imported, err := d.Import(file, size)
	must(t, errors.Join(err, file.Close()))
	wantOn(t, d, imported.Memory, data)
	must(t, imported.Close())
}

func TestGPUThatIsFullSaysSo(t *testing.T) {
	d := gputest.Cards(t)[0]
	if free, err := d.FreeMemory(); err != nil || free <= 0 || free > d.TotalMemory {
		t.Errorf("%d of %d bytes are free; error %v", free, d.TotalMemory, err)
	}
	if _, err := d.Alloc(int(d.TotalMemory) * 2); !errors.Is(err, cuda.ErrOutOfMemory) {
		t.Errorf("got %v", err)
	}
}
