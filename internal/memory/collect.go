package memory

import (
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// collectPause keeps a lasting shortage from having the collector run all the time.
const collectPause = 100 * time.Millisecond

// collect returns Go's garbage to the system, if that could make up a deficit. The
// buffers of earlier replies would otherwise count as used for minutes.
func (g *Guard) collect(deficit int64) (tried bool) {
	if time.Since(g.collected) < collectPause || heapBytes() < deficit {
		return false
	}
	debug.FreeOSMemory()
	g.collected = time.Now()
	return true
}

// heapBytes is what Go's heap holds of the system's memory, garbage included.
func heapBytes() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}
