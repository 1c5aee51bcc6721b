package cpu

import "time"

const (
	// window is long against the kernel's tick, by which it counts other processes' time.
	window = 200 * time.Millisecond
	// leastShare of a core is still worth a thread, so that a client or a log does not cost one.
	leastShare = 0.6
)

// A Throttle sizes a team of threads that meet at barriers to the cores that other processes
// leave it. With one thread too many, each of a step's hundreds of barriers waits out
// another process's time slice. It is not safe for concurrent use.
type Throttle struct {
	most, threads int
	read          func() usage

	// The window began at since, with the usage last. The team has run for worked of it.
	since  time.Time
	last   usage
	worked time.Duration
}

// usage is the cores that this process may run on, and the time that others have had on them.
// Its zero value is for a system that does not tell.
type usage struct {
	cores  int
	others time.Duration
}

// NewThrottle returns a throttle that starts at the most threads.
func NewThrottle(most int) *Throttle { return &Throttle{most: most, threads: most, read: readUsage} }

// Run calls step with the threads that it should use.
func (t *Throttle) Run(step func(threads int)) {
	t.adjust()
	began := time.Now()
	step(t.threads)
	t.worked += time.Since(began)
	t.adjust()
}

func (t *Throttle) adjust() {
	elapsed := time.Since(t.since)
	if t.most == 1 || elapsed < window {
		return
	}
	now := t.read()
	if !t.since.IsZero() && now.cores > 0 {
		free := int(float64(now.cores) - float64(now.others-t.last.others)/float64(elapsed) + 1 - leastShare)
		if t.worked < elapsed/2 {
			// What others take while the team rests says little of what they would leave it.
			// Asking for half makes another team, which has every core, give some up.
			free = max(free, t.threads, t.most/2)
		}
		t.threads = max(1, min(free, t.most))
	}
	t.since, t.last, t.worked = time.Now(), now, 0
}
