package cpu

import (
	"testing"
	"testing/fstest"
)

// Whatever a cgroup's files say, the limit is within the CPU set.
func FuzzQuota(f *testing.F) {
	f.Add("0::/a/../b\n", "150000 100000\n")
	f.Add("4:cpu,cpuacct:/a\n0::/", "-1")
	f.Add("0::/", "inf inf")
	f.Fuzz(func(t *testing.T, memberships, content string) {
		file := &fstest.MapFile{Data: []byte(content)}
		root := fstest.MapFS{
			"proc/self/cgroup": {Data: []byte(memberships)}, "sys/fs/cgroup/cpu.max": file,
			"sys/fs/cgroup/cpu/cpu.cfs_quota_us": file, "sys/fs/cgroup/cpu/cpu.cfs_period_us": file,
		}
		if got := limit(8, quota(root)); got < 1 || got > 8 {
			t.Errorf("the limit is %d of 8", got)
		}
	})
}
