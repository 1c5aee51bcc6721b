package memory

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func TestHeadroomFollowsTheHeap(t *testing.T) {
	awaitPercent := func(want uint64) {
		t.Helper()
		sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		for range 1000 {
			runtime.GC()
			if metrics.Read(sample); sample[0].Value.Uint64() == want {
				return
			}
			time.Sleep(time.Millisecond)
		}
		t.Fatalf("GOGC is %d, want %d", sample[0].Value.Uint64(), want)
	}
	t.Setenv("GOGC", "")
	KeepHeadroom()
	awaitPercent(300)
	large := make([]byte, 32<<20)
	awaitPercent(100)
	runtime.KeepAlive(large)
	awaitPercent(300)
}
