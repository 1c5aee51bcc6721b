package memory

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func TestHeadroomGoesToBusyCollectorsWithMuchToScan(t *testing.T) {
	const mb = 1 << 20
	for name, c := range map[string]struct {
		percent       int
		share         float64
		kept, scanned uint64
		want          int
	}{
		"quiet":                  {100, 0.05, 2 * mb, mb, 100},
		"busy":                   {100, 0.2, 2 * mb, mb, 300},
		"relieved, as busy":      {300, 0.07, 2 * mb, mb, 300},
		"quiet again":            {300, 0.02, 2 * mb, mb, 100},
		"a thousand models":      {100, 0.2, 30 * mb, 29 * mb, 300},
		"large tensors":          {300, 0.2, 120 * mb, 2 * mb, 100},
		"half of it tensors":     {100, 0.2, 40 * mb, 20 * mb, 150},
		"a gigabyte of pointers": {100, 0.2, 1024 * mb, 1024 * mb, 100},
	} {
		last := collection{at: time.Unix(0, 0), spent: 7, percent: c.percent}
		now := collection{at: time.Unix(1, 0), spent: 7 + c.share, kept: c.kept, scanned: c.scanned}
		if got := percentAfter(last, now); got != c.want {
			t.Errorf("%s: got a GOGC of %d, want %d", name, got, c.want)
		}
	}
}

func TestHeadroomFollowsTheCollector(t *testing.T) {
	awaitPercent := func(want uint64, pause time.Duration) {
		t.Helper()
		sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		for began := time.Now(); time.Since(began) < time.Minute; {
			runtime.GC()
			time.Sleep(pause)
			if metrics.Read(sample); sample[0].Value.Uint64() == want {
				return
			}
		}
		t.Fatalf("GOGC is %d, want %d", sample[0].Value.Uint64(), want)
	}
	t.Setenv("GOGC", "")
	KeepHeadroom()
	awaitPercent(300, 0)
	awaitPercent(100, 200*time.Millisecond)
}
