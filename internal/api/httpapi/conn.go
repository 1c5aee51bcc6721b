package httpapi

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"

	"neso/internal/overload"
)

// A phase is what a connection is waiting for.
type phase uint64

const (
	idle      phase = iota // a request
	receiving              // the rest of a request
	running                // the server
	attended               // the same, and it needs no sweeps to notice a hang-up
	sending                // the client, to read the response
	phases
)

// lingerTimeout is how long a client that was refused may go on sending.
const lingerTimeout = 30 * time.Second

// A conn is a client's connection. Its own goroutine uses it; the watcher and the
// lookout read state, and may abort or cancel it.
type conn struct {
	net.Conn
	policy *policy
	// surplus says that it is past the limit on connections, and gets one response.
	surplus bool
	// ctx ends when the client hangs up. It serves all the connection's requests,
	// so that none pays for its own.
	ctx    context.Context
	cancel context.CancelFunc
	// state is a count of steps times phases, plus the phase. While it stays the
	// same, nothing has moved: the watcher tells time by that, and requests read no clock.
	state atomic.Uint64
	// watched says that the lookout knows of it.
	watched atomic.Bool
	// expired says that its request was too slow, and that reads fail so that it can be told.
	expired atomic.Bool
	// midSequence says that its last inference left a sequence open. A drain then spares it,
	// as a load balancer would send its successor to a server without the sequence's state.
	midSequence atomic.Bool

	reads     int // from the socket
	spinner   spinner
	knownHost string    // the last Host header that the policy allowed
	exchange  *exchange // held until the response is written
	// attending is closed when attend's goroutine has ended. It is nil if there is none.
	attending chan struct{}
}

func newConn(socket net.Conn, policy *policy) *conn {
	c := &conn{Conn: socket, policy: policy, surplus: overload.Surplus(socket.LocalAddr())}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// noteSequence stores only a change, which a plain request never makes.
func (c *conn) noteSequence(open bool) {
	if c.midSequence.Load() != open {
		c.midSequence.Store(open)
	}
}

func phaseOf(state uint64) phase { return phase(state) % phases }

// enter records a step forward, into a phase.
func (c *conn) enter(next phase) {
	c.state.Store((c.state.Load()/uint64(phases)+1)*uint64(phases) + uint64(next))
}

func (c *conn) observe(state fasthttp.ConnState) {
	switch state {
	case fasthttp.StateActive:
		c.enter(receiving)
	case fasthttp.StateIdle:
		c.releaseExchange()
		c.enter(idle)
	default:
	}
}

// attend is the lookout's watch for a request that is sure to take long, once its body is
// read. A goroutine costs more to begin with, but then sleeps, where a sweep every few
// milliseconds would take a processor from the model's threads.
func (c *conn) attend() {
	if c.enter(attended); c.attending != nil {
		return // since the last request, which this one arrived with
	}
	done := make(chan struct{})
	c.attending = done
	go func() {
		defer close(done)
		if awaitHangUp(c.Conn) {
			c.cancel()
		}
	}()
}

// stopAttending must come before the next read.
func (c *conn) stopAttending() {
	// These fail only if the socket is closed, which ends the wait too.
	_ = c.SetReadDeadline(time.Unix(1, 0))
	<-c.attending
	_ = c.SetReadDeadline(time.Time{})
	c.attending = nil
}

func (c *conn) releaseExchange() {
	if c.exchange != nil {
		c.exchange.release()
		c.exchange = nil
	}
}

func (c *conn) Read(p []byte) (int, error) {
	if c.attending != nil {
		c.stopAttending()
	}
	if state := c.state.Load(); state != 0 && phaseOf(state) == idle {
		c.spinner.await(c.Conn)
	}
	c.reads++
	return c.Conn.Read(p)
}

// Write sends p in pieces, so that a slow reader is seen to make progress.
func (c *conn) Write(p []byte) (int, error) {
	const piece = 256 << 10
	written := 0
	for len(p)-written > piece {
		n, err := c.Conn.Write(p[written : written+piece])
		if written += n; err != nil {
			return written, err
		}
		c.enter(sending)
	}
	n, err := c.Conn.Write(p[written:])
	return written + n, err
}

// Close does nothing: fasthttp calls it, and finish follows.
func (c *conn) Close() error { return nil }

// finish ends the connection. After a last response it reads on until the client
// closes: most clients send a whole body before they look for an answer, and
// closing on unread bytes would reset the connection and lose them the error.
func (c *conn) finish() {
	defer c.abort()
	c.releaseExchange()
	if c.attending != nil {
		c.stopAttending()
	}
	socket, ok := c.Conn.(interface{ CloseWrite() error })
	if !ok || phaseOf(c.state.Load()) == idle {
		return
	}
	c.enter(idle)
	if socket.CloseWrite() == nil && c.SetReadDeadline(time.Now().Add(lingerTimeout)) == nil {
		_, _ = io.Copy(io.Discard, c.Conn)
	}
}

// expire ends the wait for a request. It reports false if it was called before.
func (c *conn) expire() bool {
	return !c.expired.Swap(true) && c.SetReadDeadline(time.Unix(1, 0)) == nil
}

// abort cancels the connection's request and closes it. Any goroutine may call it.
func (c *conn) abort() {
	c.cancel()
	_ = c.Conn.Close()
}
