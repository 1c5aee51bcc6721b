package memory

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime/debug"
	"testing"
	"testing/fstest"
	"time"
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

func TestSharedMemoryIsNotSpare(t *testing.T) {
	for _, files := range []map[string]string{
		{"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "1000\n", "sys/fs/cgroup/memory.stat": "anon 100\nfile 700\nshmem 300\n"},
		{
			"proc/self/cgroup": "4:memory:/docker/box\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n",
			"sys/fs/cgroup/memory/memory.stat": "total_cache 700\ntotal_rss 100\ntotal_shmem 300\n",
		},
	} {
		root := machine(4096, 100)
		for path, text := range files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got, want := Read(root), (Supply{Total: 1000, Spare: 600}); got != want {
			t.Errorf("%v: got %+v, want %+v", files, got, want)
		}
	}
}

// A heapMachine has 64 MiB, for nothing but this process's Go heap.
type heapMachine struct{}

func (heapMachine) Open(name string) (fs.File, error) {
	return machine(64, 64-int(heapBytes()/mib)).Open(name)
}

func TestEarlierRepliesDoNotCountAgainstTheNext(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	g := NewGuard(heapMachine{})
	for reply := range 3 {
		g.collected = time.Time{}
		if _, err := g.Grow(nil, 36*mib); err != nil {
			t.Fatalf("reply %d: %v", reply, err)
		}
	}
	debug.FreeOSMemory()
	if err := g.Check(36 * mib); err != nil {
		t.Errorf("with their pages returned: %v", err)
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
