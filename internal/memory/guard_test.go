package memory

import (
	"errors"
	"fmt"
	"testing"
	"testing/fstest"
	"unsafe"

	"golang.org/x/sys/unix"
)

const mib = 1 << 20

func machine(totalMiB, spareMiB int) fstest.MapFS {
	return fstest.MapFS{"proc/meminfo": {Data: fmt.Appendf(nil, "MemTotal: %d kB\nMemAvailable:  %d kB\n", totalMiB<<10, spareMiB<<10)}}
}

func TestTheTightestLimitCounts(t *testing.T) {
	root := machine(4096, 100)
	for path, text := range map[string]string{
		"proc/self/cgroup": "0::/pod/box\n", "sys/fs/cgroup/pod/box/memory.max": "max\n",
		"sys/fs/cgroup/pod/memory.max": "1073741824\n", "sys/fs/cgroup/pod/memory.stat": "anon 400\n",
	} {
		root[path] = &fstest.MapFile{Data: []byte(text)}
	}
	if got, want := Read(root), (Supply{Total: 1024 * mib, Spare: 100 * mib}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAnAllocationLeavesAMargin(t *testing.T) {
	for _, c := range []struct {
		total, spare, size int
		admitted, short    bool
	}{
		{16000, 15000, 4000, true, false},
		{16000, 15000, 14000, true, true},
		{16000, 15000, 14001, false, true},
		{16000, 100, 36, true, false},
		{16000, 100, 37, false, true},
		{256, 100, 84, true, true},
	} {
		g := NewGuard(machine(c.total, c.spare))
		err := g.Check(int64(c.size) * mib)
		if _, refused := errors.AsType[*Shortage](err); refused == c.admitted || (g.Shortages() > 0) != c.short {
			t.Errorf("%+v: got %v and %d shortages", c, err, g.Shortages())
		}
	}
	if err := NewGuard(fstest.MapFS{}).Check(1 << 50); err != nil {
		t.Errorf("with no known limit: %v", err)
	}
}

func TestSmallAllocationsAddUp(t *testing.T) {
	g, made := NewGuard(machine(1024, 10)), 0
	for range 100 {
		_ = g.Allocate(mib, func() uintptr { made++; return 0 })
	}
	if made != 15 {
		t.Errorf("made %d allocations of 1 MiB with none to spare", made)
	}
}

func TestPagesCountUntilTheyAreTouchedOrFreed(t *testing.T) {
	for name, settle := range map[string]func([]byte){
		"touched": func(b []byte) { clear(b); t.Cleanup(func() { _ = unix.Munmap(b) }) },
		"freed":   func(b []byte) { _ = unix.Munmap(b) },
	} {
		g := NewGuard(machine(64, 60))
		var first []byte
		err := g.Allocate(32*mib, func() uintptr {
			first, _ = unix.Mmap(-1, 0, 32*mib, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
			return uintptr(unsafe.Pointer(&first[0]))
		})
		if err != nil || g.Check(32*mib) == nil {
			t.Fatalf("expected room for one block and not two, got %v", err)
		}
		settle(first)
		if err := g.Check(32 * mib); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestGrowKeepsTheBufferEitherWay(t *testing.T) {
	g := NewGuard(machine(64, 60))
	if buffer, err := g.Grow([]byte("a"), 100*mib); err == nil || string(buffer) != "a" {
		t.Errorf("got %q and %v", buffer, err)
	}
	if buffer, err := g.Grow([]byte("a"), 20*mib); err != nil || string(buffer) != "a" || cap(buffer) <= 20*mib {
		t.Errorf("got %q with room for %d, and %v", buffer, cap(buffer), err)
	}
}
