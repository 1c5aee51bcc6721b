package cuda_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"neso/internal/gpu/gputest"
	"neso/internal/native/cuda"
)

// BenchmarkGPUUpload copies a fresh mapping of a cached file to the card, through the ring
// and in one plain call. The bus's rate is that of a copy from memory that is already pinned.
func BenchmarkGPUUpload(b *testing.B) {
	const size = 2 << 30
	if !gputest.Real() {
		b.Skip("a simulated card has no bus")
	}
	d := gputest.Cards(b)[0]
	path := filepath.Join(b.TempDir(), "weights")
	must(b, os.WriteFile(path, random(1, size), 0o600))
	file, err := os.Open(path)
	must(b, err)
	defer file.Close()
	to, pinned := alloc(b, d, size), cuda.Pinned(b, d, size)

	rate := func(from []byte, send func(...cuda.Copy) error) float64 {
		if from == nil {
			from, err = unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ, unix.MAP_SHARED)
			must(b, err)
			defer func() { must(b, unix.Munmap(from)) }()
		}
		began := time.Now()
		must(b, send(cuda.Copy{To: to, From: from, ToDevice: true}))
		return size / 1e9 / time.Since(began).Seconds()
	}
	began := time.Now()
	d.PrepareUpload(size)
	figures := map[string][]float64{"pin-ms": {time.Since(began).Seconds() * 1e3}}
	for b.Loop() {
		bus, ring, plain := rate(pinned, d.Copy), rate(nil, d.Upload), rate(nil, d.Copy)
		for unit, value := range map[string]float64{"bus-GB/s": bus, "ring-GB/s": ring, "plain-GB/s": plain, "ring/bus": ring / bus} {
			figures[unit] = append(figures[unit], value)
		}
	}
	b.ReportMetric(figures["ring-GB/s"][0], "first-ring-GB/s")
	for unit, values := range figures {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}
