package cpu

import (
	"sync/atomic"
	"testing"
	"testing/fstest"
	"testing/synctest"
)

func TestLimit(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		want  int
	}{
		"no cgroups": {nil, 16},
		"no quota":   {map[string]string{"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "max 100000\n"}, 16},
		"container":  {map[string]string{"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "250000 100000\n"}, 2},
		"under one":  {map[string]string{"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "20000 100000\n"}, 1},
		"above set":  {map[string]string{"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "6400000 100000\n"}, 16},
		"tighter parent": {map[string]string{
			"proc/self/cgroup":              "0::/pod/app\n",
			"sys/fs/cgroup/pod/cpu.max":     "300000 100000\n",
			"sys/fs/cgroup/pod/app/cpu.max": "800000 100000\n",
		}, 3},
		"version 1, under the host's name": {map[string]string{
			"proc/self/cgroup":                    "5:cpuset:/docker/abc\n4:cpu,cpuacct:/docker/abc\n",
			"sys/fs/cgroup/cpu/cpu.cfs_quota_us":  "400000\n",
			"sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
		}, 4},
		"version 1, no quota": {map[string]string{
			"proc/self/cgroup":                    "4:cpu:/\n",
			"sys/fs/cgroup/cpu/cpu.cfs_quota_us":  "-1\n",
			"sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
		}, 16},
	} {
		root := fstest.MapFS{}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := limit(16, quota(root)); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestReservationsFitTheBudget(t *testing.T) {
	b := NewBudget(8)
	releaseOld, _ := b.Reserve("a", 5)
	releaseNew, ok := b.Reserve("a", 5)
	if !ok {
		t.Fatal("a new version did not get what the old one has")
	}
	releaseOld()
	if _, ok := b.Reserve("b", 3); ok {
		t.Error("all 8 threads were reserved")
	}
	releaseNew()
	if _, ok := b.Reserve("b", 7); !ok {
		t.Error("released threads were not available")
	}
}

func TestInstancesWaitForRoomButModelsDoNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(2)
		busy, quiet := b.NewShare(), b.NewShare()
		var retries atomic.Int32
		enter := func(s *Share) bool { return s.TryEnter(func() { retries.Add(1) }) }
		if got := [...]bool{enter(busy), enter(busy), enter(busy), enter(busy)}; got != [...]bool{true, true, false, false} {
			t.Fatalf("expected two instances to run and two to wait, got %v", got)
		}
		if !enter(quiet) {
			t.Fatal("an idle model had to wait for its neighbour")
		}

		busy.Leave()
		if synctest.Wait(); retries.Load() != 0 || enter(busy) {
			t.Error("an instance was let in with the budget still full")
		}
		quiet.Leave()
		if synctest.Wait(); retries.Load() != 1 || !enter(busy) {
			t.Errorf("the waiting model was told of the room %d times, or did not get it", retries.Load())
		}
	})
}
