package cpu

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAThrottleFollowsTheFreeCores(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		throttle, used := NewThrottle(8), usage{cores: 8}
		throttle.read = func() usage { return used }
		pass := func(d time.Duration, otherCores float64) {
			time.Sleep(d)
			used.others += time.Duration(otherCores * float64(d))
		}
		for _, c := range []struct {
			name        string
			rest        time.Duration
			steps       int
			otherCores  float64
			wantThreads int
		}{
			{"alone", 0, 50, 0, 8},
			{"beside a light client", 0, 50, 0.3, 8},
			{"after a rest on a full machine", time.Minute, 1, 8, 8},
			{"beside a busy process", 0, 50, 1, 7},
			{"on a full machine", 0, 50, 8, 1},
			{"asking for its share after a rest", time.Minute, 1, 8, 4},
			{"alone again", 0, 50, 0, 8},
		} {
			pass(c.rest, c.otherCores)
			got := 0
			for range c.steps {
				throttle.Run(func(threads int) {
					got = threads
					pass(10*time.Millisecond, c.otherCores)
				})
			}
			if got != c.wantThreads {
				t.Errorf("%s: got %d threads, want %d", c.name, got, c.wantThreads)
			}
		}
	})
}

func TestBusyTimeCoversOnlyTheAllowedCores(t *testing.T) {
	const stat = "cpu  111 7 222 9000\ncpu0 1 7 2 3000\ncpu1 10 0 20 3000\ncpu2 100 0 200 3000\nintr 5 6 7 8\n"
	if got := busyTime(stat, func(core int) bool { return core != 1 }); got != 3030*time.Millisecond {
		t.Errorf("got %v", got)
	}
	if got := readUsage(); got.cores == 0 {
		t.Error("this system's usage was not read")
	}
}
