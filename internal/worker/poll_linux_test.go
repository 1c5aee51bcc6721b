package worker

import (
	"runtime"
	"testing"
)

func withCPUs(t *testing.T, quota int) {
	limit, processors := cpuLimit, runtime.GOMAXPROCS(2)
	cpuLimit = func() int { return quota }
	t.Cleanup(func() {
		cpuLimit = limit
		runtime.GOMAXPROCS(processors)
	})
}

func TestPollingIsForSmallBatchesWithAProcessorToSpare(t *testing.T) {
	withCPUs(t, 2)
	polls := func(requests int) bool {
		var p poller
		p.noteBatch(requests)
		return p.await(func() bool { return true })
	}
	if !polls(1) || polls(32) {
		t.Errorf("polls after one request: %v, and after 32: %v", polls(1), polls(32))
	}
	var first poller
	first.noteBatch(1)
	if !first.await(func() bool { return !polls(1) }) {
		t.Error("two readers polled on two processors")
	}
	if withCPUs(t, 1); polls(1) {
		t.Error("it polled under a quota of one CPU")
	}
}

func TestSlowWorkerIsSeldomPolledFor(t *testing.T) {
	withCPUs(t, 2)
	var p poller
	p.noteBatch(1)
	polled := map[int]bool{}
	for frame := range 1000 {
		if p.await(func() bool { polled[frame] = true; return false }) {
			t.Fatal("it reported a frame that never came")
		}
	}
	if len(polled) != 10 {
		t.Errorf("polled for %d frames of 1,000, want 10", len(polled))
	}
}
