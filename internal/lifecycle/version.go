package lifecycle

import (
	"errors"
	"log/slog"
	"sync/atomic"

	"neso/internal/backend"
	"neso/internal/llm"
	"neso/internal/observe"
	"neso/internal/sched"
	"neso/internal/sched/limiter"
)

// A Version is an offer in memory. Its exported fields do not change.
type Version struct {
	*Offer
	Dir       string // the model's folder
	Scheduler sched.Scheduler
	// Instances include the passive ones, which the scheduler does not feed.
	Instances []backend.Instance

	active  []sched.Executor
	limits  *limiter.Model // nil unless it is under the rate limiter
	weights *weights
	log     *slog.Logger
	touch   func() // notes the time of a use
	// holders counts the Acquire calls not yet released, and one more until drain.
	// It never rises again from zero.
	holders atomic.Int64
	unheld  chan struct{}
	// evicted lets it park once it has drained. It is under the manager's lock.
	evicted bool
}

// weights is a backend's open model. Two versions share it while one replaces the
// other with different instance groups.
type weights struct {
	backend.Model
	sharers atomic.Int32
	// unfit weights are on their way out, and are neither parked nor shared again.
	unfit atomic.Bool
	// Where what it reports is counted and, for a language model, how it last stood.
	stats      atomic.Pointer[observe.ModelStats]
	lastReport atomic.Pointer[llm.Report]
}

func (w *weights) close(log *slog.Logger) { warnOfClose(log, w.Close()) }

func warnOfClose(log *slog.Logger, err error) {
	if err != nil {
		log.Warn("the backend did not close cleanly", "error", err)
	}
}

// Capacity is the number of batches that the version can execute at once, or 0 for an ensemble.
func (v *Version) Capacity() int { return len(v.active) }

// Retain adds a use to a version that the caller holds, for one more Release.
func (v *Version) Retain() { v.holders.Add(1) }

// hold is Retain as the schedulers take it.
func (v *Version) hold() (release func()) {
	v.Retain()
	return v.Release
}

// tryHold is for a version that may be draining.
func (v *Version) tryHold() bool {
	for holders := v.holders.Load(); holders > 0; holders = v.holders.Load() {
		if v.holders.CompareAndSwap(holders, holders+1) {
			return true
		}
	}
	return false
}

// Release ends the use that Acquire began.
func (v *Version) Release() {
	v.touch()
	v.letGo()
}

func (v *Version) letGo() {
	if v.holders.Add(-1) == 0 {
		close(v.unheld)
	}
}

func (v *Version) busy() bool { return v.holders.Load() > 1 }

// drain finishes the requests that v has accepted, and frees it. v must be out
// of Acquire's reach. park may take over its weights, and reports whether it has.
func (v *Version) drain(park func() bool) {
	v.Scheduler.Flush()
	v.letGo()
	<-v.unheld
	v.Scheduler.Close()
	v.closeBackend(park)
}

func neverPark() bool { return false }

func (v *Version) closeBackend(park func() bool) {
	if v.limits != nil {
		v.limits.Close()
	}
	var errs []error
	for _, instance := range v.Instances {
		errs = append(errs, instance.Close())
	}
	err := errors.Join(errs...)
	warnOfClose(v.log, err)
	if v.weights.sharers.Add(-1) == 0 && (err != nil || !park()) {
		v.weights.close(v.log)
	}
}
