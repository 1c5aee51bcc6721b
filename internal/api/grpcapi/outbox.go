package grpcapi

import (
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"neso/internal/overload"
)

const (
	// A stream's next request is not read while it has this many open, or while
	// they and their unsent outputs come to its buffer's size. HTTP/2 flow control then
	// holds the client back.
	maxOpenCalls = 1024
	maxOpenBytes = 128 << 20 // by default

	// A model waits to send more once a request has this many replies unsent.
	maxUnsentReplies = 16
)

var errStalled = status.Error(codes.ResourceExhausted, "the client read no reply in time while a model waited to send; read while you write, or raise --client-timeout")

// An outbox puts one stream's replies in order and bounds what the stream holds.
// Calls to decoupled models are answered as their responses come. The others are
// answered in the order of their requests.
type outbox struct {
	limits   *overload.Limits
	maxBytes int

	mu   sync.Mutex // never held while reading, writing or running a model
	work sync.Cond  // the writer waits for replies or the end
	room sync.Cond  // the reader and streaming models wait for replies to be written

	written atomic.Uint64 // counts the replies, and the pieces of large ones, that the writer has sent
	stalled func()        // if set, cancels the stream's requests

	ready   []reply
	ordered []*streamCall // oldest first; only the first one's replies become ready
	// A call is open from admit until its final reply is written.
	open, bytes int

	draining  bool  // admits no more calls
	abandoned bool  // will write nothing more
	end       error // the stream's status, once either is set
}

func newOutbox(limits *overload.Limits, maxBytes int) *outbox {
	o := &outbox{limits: limits, maxBytes: maxBytes}
	o.work.L, o.room.L = &o.mu, &o.mu
	return o
}

// awaitRoom waits until another call may be admitted, or reports that none will be.
func (o *outbox) awaitRoom() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.draining && (o.open >= maxOpenCalls || o.bytes >= o.maxBytes) {
		o.room.Wait()
	}
	return !o.draining
}

// admit opens a call, which must then be given a final reply, unless the stream
// is ending.
func (o *outbox) admit(c *streamCall) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.draining {
		return false
	}
	o.open++
	o.bytes += c.size
	if !c.decoupled {
		o.ordered = append(o.ordered, c)
	}
	return true
}

// put takes over a reply. A final one never waits.
func (o *outbox) put(r reply) {
	c := r.call
	r.size, r.charged = outputSize(&r.Response), o.limits
	o.limits.Charge(r.size)
	o.mu.Lock()
	defer o.mu.Unlock()
	if !r.Final && c.unsent >= maxUnsentReplies {
		o.awaitReader(c)
	}
	if o.abandoned {
		r.Release()
		return
	}
	c.unsent++
	o.bytes += r.size
	if !c.decoupled && c != o.ordered[0] {
		c.held = append(c.held, r)
		return
	}
	o.ready = append(o.ready, r)
	if !c.decoupled && r.Final {
		o.advance()
	}
	o.work.Signal()
}

// awaitReader waits, with the lock, until c may send again or the stream is abandoned.
// It gives up on a client that reads nothing, as the model's other callers may be waiting too.
func (o *outbox) awaitReader(c *streamCall) {
	for !o.abandoned && c.unsent >= maxUnsentReplies {
		before := o.written.Load()
		timer := time.AfterFunc(o.limits.ClientTimeout, func() {
			if o.written.Load() == before {
				o.limits.TimedOut()
				if o.abandon(errStalled); o.stalled != nil {
					o.stalled()
				}
			}
			o.mu.Lock()
			defer o.mu.Unlock()
			o.room.Broadcast()
		})
		o.room.Wait()
		timer.Stop()
	}
}

// advance passes the turn from the oldest ordered call, which has ended, to the
// next one that has not.
func (o *outbox) advance() {
	for ended := true; ended; {
		o.ordered[0], o.ordered = nil, o.ordered[1:]
		if len(o.ordered) == 0 {
			return
		}
		next := o.ordered[0]
		ended = len(next.held) > 0 && next.held[len(next.held)-1].Final
		o.ready, next.held = append(o.ready, next.held...), nil
	}
}

// take is handed back the replies that it last gave, now written, and waits for
// more. When the stream is over it returns none, and the stream's status.
func (o *outbox) take(written []reply) ([]reply, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for i := range written {
		r := &written[i]
		r.call.unsent--
		o.bytes -= r.size
		if r.Final {
			o.open--
			o.bytes -= r.call.size
		}
	}
	clear(written)
	o.room.Broadcast()

	for len(o.ready) == 0 {
		if o.abandoned || o.draining && o.open == 0 {
			return nil, o.end
		}
		o.work.Wait()
	}
	replies := o.ready
	o.ready = written[:0]
	return replies, nil
}

// drain ends the stream with a status once its open calls are answered.
func (o *outbox) drain(end error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.draining {
		o.draining, o.end = true, end
		o.work.Signal()
		o.room.Broadcast()
	}
}

// abandon ends the stream now, and drops its replies, present and future.
func (o *outbox) abandon(end error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.abandoned {
		return
	}
	o.draining, o.abandoned, o.end = true, true, end
	releaseAll(o.ready)
	for _, c := range o.ordered {
		releaseAll(c.held)
	}
	o.ready, o.ordered = nil, nil
	o.work.Signal()
	o.room.Broadcast()
}
