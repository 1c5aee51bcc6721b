package memory

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// busyShare is the share of one processor above which collecting is worth memory to avoid.
	busyShare = 0.1
	// widePercent of what a collection has to scan may then be allocated before the next.
	widePercent  = 300
	mostHeadroom = 256 << 20
	// leastHeap is the runtime's own, which it scales by GOGC too.
	leastHeap = 4 << 20
)

// KeepHeadroom spaces out collections for as long as they are costly, unless GOGC is set.
// Weights lie outside Go's heap, so a busy server would otherwise collect a few
// megabytes fifty times a second. Tensors have nothing to scan, and get no more room.
var KeepHeadroom = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		pace(collection{at: time.Now(), percent: 100})
	}
})

// A collection is the collector's state after one.
type collection struct {
	at            time.Time
	spent         float64 // processor seconds, in all so far
	kept, scanned uint64
	percent       int // GOGC from then on
}

// pace sets GOGC, and runs again after the next collection.
func pace(last collection) {
	samples := []metrics.Sample{
		{Name: "/cpu/classes/gc/total:cpu-seconds"},
		{Name: "/gc/heap/live:bytes"},
		{Name: "/gc/scan/stack:bytes"},
		{Name: "/gc/scan/globals:bytes"},
		{Name: "/gc/scan/total:bytes"},
	}
	metrics.Read(samples)
	now := collection{at: time.Now(), spent: samples[0].Value.Float64(), scanned: samples[4].Value.Uint64()}
	for _, sample := range samples[1:4] {
		now.kept += sample.Value.Uint64()
	}
	if now.percent = percentAfter(last, now); now.percent != last.percent {
		debug.SetGCPercent(now.percent)
	}
	runtime.AddCleanup(new(*byte), pace, now) // a pointer, as smaller garbage shares its block
}

func percentAfter(last, now collection) int {
	// As it would be at 100, or the relief would end itself.
	spent := (now.spent - last.spent) * float64(last.percent) / 100
	if spent <= busyShare*now.at.Sub(last.at).Seconds() {
		return 100
	}
	kept := max(now.kept, leastHeap)
	scanned := min(max(now.scanned, leastHeap), kept)
	percent := int(min(widePercent*scanned, 100*mostHeadroom) / kept)
	return max(100, (percent+25)/50*50) // in steps, since each change stops the world
}
