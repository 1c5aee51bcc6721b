package memory

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// leastHeadroom is how much may be allocated between two collections, however small the heap.
const leastHeadroom = 12 << 20

// KeepHeadroom spaces out the collections of a small heap. Weights lie outside Go's
// heap, so by default a busy server would collect a few megabytes fifty times a second.
// A heap larger than leastHeadroom is paced as usual, and so is any if GOGC is set.
var KeepHeadroom = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		pace(100)
	}
})

// pace suits GOGC to what the last collection kept, and runs again after the next.
func pace(percent int) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	metrics.Read(samples)
	var kept uint64
	for _, sample := range samples {
		kept += sample.Value.Uint64()
	}
	if wanted := percentFor(kept); wanted != percent {
		debug.SetGCPercent(wanted)
		percent = wanted
	}
	runtime.AddCleanup(new(*byte), pace, percent) // a pointer, as smaller garbage shares its block
}

// percentFor moves in steps of 50, since each change stops the world.
func percentFor(kept uint64) int {
	const runtimesLeast = 4 << 20 // the runtime scales this least heap by GOGC too
	return max(100, int(100*leastHeadroom/max(kept, runtimesLeast))/50*50)
}
