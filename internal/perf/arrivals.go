package perf

import (
	"math"
	"math/rand/v2"
	"time"
)

// A schedule says when an open loop's requests fall due. The first is due at once.
//
// A hundred Poisson arrivals can miss their rate by a quarter, and would then measure another
// load than the one named. So they come in spans, each with exactly its expected number. Given
// that number, Poisson arrivals are uniform over the span, which keeps their bursts.
type schedule struct {
	load   Load
	random *rand.Rand
	// Counts are floats, as a product of options may be beyond any integer.
	count   float64 // the requests before the next
	seconds float64 // when the next is due
	spanEnd float64 // the count that ends this span
	span    float64 // the requests in each span after the warm-up's
}

// newSchedule makes a span as long as the shortest measurement. A shorter one would even out the
// slow swells of load that fill a queue.
func newSchedule(load Load, o Options) schedule {
	requests := func(length time.Duration, least int) float64 {
		return max(math.Ceil(length.Seconds()*load.Rate), float64(least))
	}
	s := schedule{load: load, random: rand.New(rand.NewPCG(o.Seed, 0)), spanEnd: requests(o.Warmup, o.WarmupRequests)}
	s.span = requests(o.Interval, o.WindowRequests) * float64(min(o.MaxTrials, stableWindows))
	if o.RequestCount > 0 {
		s.span = float64(o.RequestCount)
	}
	return s
}

// advance returns when the next request is due.
func (s *schedule) advance() time.Duration {
	if s.count == s.spanEnd {
		s.spanEnd += s.span
	}
	s.count++
	if left := s.spanEnd - s.count; s.load.Arrivals == Poisson && left > 0 {
		// The earliest of so many points that are uniform over the rest of the span.
		s.seconds -= (s.spanEnd/s.load.Rate - s.seconds) * math.Expm1(-s.random.ExpFloat64()/left)
	} else {
		s.seconds = s.count / s.load.Rate
	}
	return time.Duration(s.seconds*float64(time.Second) + 0.5)
}
