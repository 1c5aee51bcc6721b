// Package overload bounds what clients can make the server hold: connections, gRPC
// streams, and the bytes of requests and replies. All listeners share one Limits.
//
// It acts only where a client's request comes in, so a call between models is never refused.
package overload

import (
	"cmp"
	"log/slog"
	"math"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"neso/internal/memory"
)

// The defaults that do not depend on the machine.
const (
	DefaultClientTimeout = time.Minute
	DefaultMaxStreams    = 1 << 16

	defaultMaxConnections = 1 << 16
)

// Options are the limits. Zero means the default.
type Options struct {
	// MaxConnections covers HTTP and gRPC together.
	MaxConnections int
	// MaxStreams covers the gRPC calls and streams of all connections.
	MaxStreams int
	// MemoryBudget is for requests from their first byte until their reply is written.
	MemoryBudget int64
	// ClientTimeout is how long a client may hold up a request or a reply.
	ClientTimeout time.Duration
}

// Limits counts what is in use, and refuses what is beyond its options.
type Limits struct {
	Options
	log *slog.Logger

	bytes, streams atomic.Int64
	lastShortage   atomic.Int64 // when a request was last refused for memory, in Unix nanoseconds
	// sequences is set by the first request of any sequence. Until then, a large
	// request need not be read to learn whether it continues one.
	sequences atomic.Bool

	connections connections
	lobbySize   int
	buffers     bufferPool
	tallies     [limitCount]tally
}

// New settles the defaults, from the process's limits on memory and descriptors.
func New(opts Options, log *slog.Logger) *Limits {
	l := &Limits{Options: opts, log: cmp.Or(log, slog.Default())}
	l.MaxStreams = cmp.Or(l.MaxStreams, DefaultMaxStreams)
	l.ClientTimeout = cmp.Or(l.ClientTimeout, DefaultClientTimeout)
	if l.MemoryBudget == 0 {
		l.MemoryBudget = memory.Read(os.DirFS("/")).Total / 4
	}
	l.MemoryBudget = min(l.MemoryBudget, math.MaxInt64/4)
	l.buffers.most = l.MemoryBudget / 4

	// A quarter of the descriptors are left for the lobbies, models' files and workers.
	descriptors := descriptorLimit()
	room := descriptors - descriptors/4
	if l.MaxConnections > room {
		l.log.Warn("--max-connections is lowered to fit the limit on open files; raise that with ulimit -n",
			"connections", room, "open_files", descriptors)
	}
	l.MaxConnections = min(cmp.Or(l.MaxConnections, defaultMaxConnections), room)
	l.lobbySize = min(max(descriptors/32, 2), 256)
	return l
}

func descriptorLimit() int {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}

// Held is how much of the memory budget is in use.
func (l *Limits) Held() int64 { return l.bytes.Load() }

// Charge counts bytes that no Hold covers, or gives them back if negative.
func (l *Limits) Charge(bytes int) { l.bytes.Add(int64(bytes)) }

// Tight reports whether over half of the memory budget is in use.
func (l *Limits) Tight() bool { return l.bytes.Load() > l.MemoryBudget/2 }

// withReserve is how far sequences in progress may go past a limit.
func withReserve(limit int64) int64 { return limit + max(limit/4, 1) }
