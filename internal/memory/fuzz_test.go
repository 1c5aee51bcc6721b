package memory

import (
	"testing"
	"testing/fstest"
)

// Whatever a cgroup's files say, they give no more than the machine has.
func FuzzRead(f *testing.F) {
	f.Add("0::/a/../b\n", "1048576\n", "anon 4096\nshmem 0\n")
	f.Add("7:memory:/a\n0::/", "max", "total_rss 9223372036854775807\ntotal_shmem 1")
	f.Fuzz(func(t *testing.T, memberships, limit, stat string) {
		file := func(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text)} }
		got := Read(fstest.MapFS{
			"proc/meminfo": file("MemTotal: 4096 kB\nMemAvailable: 2048 kB\n"), "proc/self/cgroup": file(memberships),
			"sys/fs/cgroup/memory.max": file(limit), "sys/fs/cgroup/memory.stat": file(stat),
			"sys/fs/cgroup/memory/memory.limit_in_bytes": file(limit), "sys/fs/cgroup/memory/memory.stat": file(stat),
		})
		if got.Total > 4<<20 || got.Spare > 2<<20 {
			t.Errorf("got %+v", got)
		}
	})
}
