package worker

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"neso/internal/cpu"
	"neso/internal/wake"
)

const (
	// pollFor is a little more than one caller's round trip through a trivial model.
	pollFor = 300 * time.Microsecond
	// Larger batches mean a busy server, which has a better use for the processor.
	smallBatch = 4
)

// polling counts the process's readers that poll. One processor always stays free of
// them, as Go looks at the network only from a processor that has run out of work.
var polling atomic.Int32

// GOMAXPROCS stays at two under a quota of one.
var cpuLimit = sync.OnceValue(cpu.Limit)

// A poller keeps a link's reader awake while small batches follow each other closely. Waking
// a processor for each takes about as long as a small model's work.
type poller struct {
	wanted  atomic.Bool
	backoff wake.Backoff // the reader's alone
}

func (p *poller) noteBatch(requests int) { p.wanted.Store(requests <= smallBatch) }

// await calls arrived until that is true. It reports false once it is better to sleep.
func (p *poller) await(arrived func() bool) bool {
	if !p.wanted.Load() || !p.backoff.Due() {
		return false
	}
	defer polling.Add(-1)
	if int(polling.Add(1)) >= min(runtime.GOMAXPROCS(0), cpuLimit()) {
		return false
	}
	runtime.Gosched() // to those that the last frame has woken
	for began := time.Now(); !arrived(); {
		if time.Since(began) > pollFor {
			p.backoff.Settle(false)
			return false
		}
		// The sender may be waiting for this very core.
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
	p.backoff.Settle(true)
	return true
}
