package perf

import (
	"math"
	"time"
)

// A mark is the state of a run at one moment.
type mark struct {
	at  time.Duration // since the run began
	cpu time.Duration
	// due counts the requests that have fallen due, and waiting those of them not yet answered.
	due, waiting int64
}

// fellBehind says whether the requests that wait grew between two marks by more than chance
// explains: their number varies by about its square root while a server keeps up.
func fellBehind(from, to mark) bool {
	growth := float64(to.waiting - from.waiting)
	return growth > 0.03*float64(to.due-from.due) && growth > 2+3*math.Sqrt(float64(from.waiting+1))
}

// A window is the answers that came between two marks.
type window struct {
	sample
	from, to mark
	// Stability goes by these, which are set when the window closes.
	pace   float64
	judged time.Duration
}

func (w *window) seconds() float64 { return (w.to.at - w.from.at).Seconds() }

func (w *window) close(to mark, load Load, percentile float64) {
	w.to = to
	w.judged = w.latency.at(percentile)
	w.pace = ratio(float64(w.rows), w.seconds())
	if load.Arrivals == Poisson {
		// Throughput follows the arrivals, whose scatter is no fault of the server's.
		w.pace = ratio(float64(w.requests), float64(to.due-w.from.due))
	}
}

// stableWindows is how many windows must agree.
const stableWindows = 3

// spread returns by how many percent the highest of some windows is above the lowest.
func spread(windows ...*window) (pace, latency float64) {
	of := func(value func(*window) float64) float64 {
		least, most := math.Inf(1), 0.0
		for _, w := range windows {
			least, most = min(least, value(w)), max(most, value(w))
		}
		if least == most {
			return 0
		}
		return (most/least - 1) * 100
	}
	return of(func(w *window) float64 { return w.pace }), of(func(w *window) float64 { return float64(w.judged) })
}

func agree(percent float64, windows ...*window) bool {
	pace, latency := spread(windows...)
	return windows[0].requests > 0 && pace <= percent && latency <= percent
}

func latest(windows []*window) []*window { return windows[max(0, len(windows)-stableWindows):] }

// swamped says that the server fell behind in each of the latest windows, so that measuring on
// would only lengthen its queue.
func swamped(windows []*window) bool {
	for _, w := range latest(windows) {
		if !fellBehind(w.from, w.to) {
			return false
		}
	}
	return len(windows) >= stableWindows
}

func stable(windows []*window, percent float64) bool {
	return len(windows) >= stableWindows && agree(percent, latest(windows)...) && !swamped(windows)
}

// settledFrom returns the first window that is like the last. Those before it were still warming
// up, but one that differs after it is a stall, which belongs in the result. The median tells if
// the server had settled in the warm-up already, because the first requests are always slow.
func settledFrom(warmup *window, windows []*window, percent float64) int {
	first, last := 0, windows[len(windows)-1]
	if warmup != nil && float64(warmup.latency.at(50)) <= (1+percent/100)*float64(last.latency.at(50)) {
		return 0
	}
	for !agree(percent, windows[first], last) {
		first++
	}
	return first
}
