package kserve

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/valyala/fasthttp"
)

const (
	connectTimeout = 10 * time.Second
	maxAnswerBytes = 1<<31 - 1
	// A connection that was idle this long may have been closed by the server.
	idleAge = time.Second
)

// errHungUp is a connection's end before the first byte of an answer.
var errHungUp = errors.New("closed the connection without answering")

// An httpConn sends encoded requests on one keep-alive connection, on its caller's
// goroutine. An HTTP client would format each anew, and hand it through a pool.
type httpConn struct {
	options  *Options
	socket   net.Conn // nil between a failure and the next call
	reader   *bufio.Reader
	response fasthttp.Response
	lastUsed time.Time

	// The end of watched closes socket. Calls mostly share a context, so it is watched once.
	watched context.Context
	unwatch func() bool
}

// roundTrip sends a request, and leaves the answer in c.response. A timeout of 0 sets no bound.
func (c *httpConn) roundTrip(ctx context.Context, request []byte, timeout time.Duration) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	now := time.Now()
	var deadline time.Time
	if timeout > 0 {
		deadline = now.Add(timeout)
	}
	if c.watched != ctx {
		c.release()
	}
	// Only then is a request sent twice: a server that drops a busy connection has failed.
	mayBeStale := c.socket != nil && now.Sub(c.lastUsed) >= idleAge

	err := c.attempt(ctx, request, deadline)
	if mayBeStale && errors.Is(err, errHungUp) && ctx.Err() == nil {
		c.close()
		err = c.attempt(ctx, request, deadline)
	}
	if err == nil {
		c.lastUsed = time.Now() // the wait for a slow answer is no idleness
		return nil
	}
	c.close()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case timeout > 0 && !time.Now().Before(deadline):
		return c.options.timedOut(timeout)
	default:
		return err
	}
}

func (c *httpConn) attempt(ctx context.Context, request []byte, deadline time.Time) error {
	if c.socket == nil {
		if err := c.connect(ctx, deadline); err != nil {
			return err
		}
	}
	if c.watched == nil {
		socket := c.socket
		c.watched, c.unwatch = ctx, context.AfterFunc(ctx, func() { socket.Close() })
	}
	_ = c.socket.SetDeadline(deadline) // fails only if the write will too

	// A server may refuse a large request before it has read it, so read even if the write fails.
	_, writeErr := c.socket.Write(request)
	if err := c.awaitAnswer(); err != nil {
		return err
	}
	if err := c.response.ReadLimitBody(c.reader, maxAnswerBytes); err != nil {
		return fmt.Errorf("reading the answer from %s: %s", c.options.Address, cause(err))
	}
	if writeErr != nil || c.response.ConnectionClose() {
		c.close()
	}
	return nil
}

// awaitAnswer tells from the first bytes what is at the other end.
func (c *httpConn) awaitAnswer() error {
	const (
		tlsAlert      = 0x15
		settingsFrame = 4 // HTTP/2's frame type, after three bytes of length
	)
	address := c.options.Address
	start, err := c.reader.Peek(len("HTTP/"))
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return err
	case len(start) == 0:
		return fmt.Errorf("%s %w", address, errHungUp)
	case string(start) == "HTTP/"[:len(start)]:
		return nil
	case start[0] == tlsAlert:
		return fmt.Errorf("%s speaks TLS; connect with it, as in https://%[1]s", address)
	case len(start) > 3 && start[0] == 0 && start[3] == settingsFrame:
		return fmt.Errorf("%s speaks gRPC, not HTTP; add -i grpc, or give the HTTP port (8000 by default)", address)
	default:
		return fmt.Errorf("%s does not speak HTTP; check the port", address)
	}
}

func (c *httpConn) connect(ctx context.Context, deadline time.Time) (err error) {
	dialer := &net.Dialer{Timeout: connectTimeout, Deadline: deadline}
	var socket net.Conn
	if c.options.TLS != nil {
		socket, err = (&tls.Dialer{NetDialer: dialer, Config: c.options.TLS}).DialContext(ctx, "tcp", c.options.Address)
	} else {
		socket, err = dialer.DialContext(ctx, "tcp", c.options.Address)
	}
	if err != nil {
		return c.options.unreachable(err)
	}
	if c.reader == nil {
		c.reader = bufio.NewReaderSize(nil, 16<<10) // also bounds an answer's header
	}
	c.socket = socket
	c.reader.Reset(socket)
	return nil
}

// release stops watching the last call's context, and drops the socket if that has closed it.
func (c *httpConn) release() {
	if c.watched != nil && !c.unwatch() {
		c.socket = nil
	}
	c.watched = nil
}

func (c *httpConn) close() {
	if c.release(); c.socket != nil {
		c.socket.Close()
		c.socket = nil
	}
}
