// Package httpapi serves the KServe v2 protocol, with Triton's extensions, over HTTP,
// and carries OpenAI's beside it.
package httpapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/valyala/fasthttp"

	"neso/internal/access"
	"neso/internal/api"
	"neso/internal/api/cloud"
	"neso/internal/api/console"
	"neso/internal/api/openai"
	"neso/internal/overload"
	"neso/internal/shm"
)

// DefaultMaxInputSize is the limit on a request's size when Options gives none.
const DefaultMaxInputSize = 64 << 20

// maxHeaderSize bounds the request line and headers together. Each connection
// has two buffers of this size.
const maxHeaderSize = 16 << 10

// Options are the server's settings. The zero value is ready.
type Options struct {
	// MaxInputSize bounds a request's body as sent, the body once decompressed,
	// and the tensors decoded from its JSON, each.
	MaxInputSize int64
	// AllowedOrigins are the web origins that may call the server, such as
	// "https://app.example". AllowedHosts are the names, beyond localhost and IP
	// addresses, that it answers to. In both, "*" allows all.
	AllowedOrigins, AllowedHosts []string
	// SharedMemory is nil unless clients may register regions.
	SharedMemory *shm.Registry
	Settings     api.Settings
	// ForwardHeaders, if set, matches the names of the headers that become parameters.
	ForwardHeaders *regexp.Regexp
	// Access, if set, checks each request's key and restricted headers.
	Access *access.Gate
	// Limits are shared with the other listeners. Nil means limits of its own, at their defaults.
	Limits *overload.Limits
	// Spin lets a lone, quick client keep a processor awake between its requests.
	Spin bool
	// Platform, if set, sees each request before the routes do.
	Platform cloud.Platform
	// Templates is needed for chat completions only.
	Templates openai.Renderer
	// Console, if set, is served at console.Path.
	Console *console.Console
	Log     *slog.Logger
}

// A Server answers HTTP requests from an api.Server.
//
// It leaves only the parsing of HTTP to fasthttp and keeps the connections
// itself, because fasthttp reports no hang-ups, cannot close by force, stops
// accepting for good when descriptors run out, and resets a timer twice a request.
type Server struct {
	api     api.Server
	openai  openai.Service
	options Options
	http    fasthttp.Server
	conns   *watcher
	lookout lookout
	latest  atomic.Pointer[spinner]

	mu        sync.Mutex // guards listeners and closed
	listeners []net.Listener
	closed    bool
	draining  atomic.Bool
}

// New returns a server that is yet to be given a listener.
func New(server api.Server, options Options) *Server {
	// The ceiling leaves room to add to the limit without overflow.
	options.MaxInputSize = min(cmp.Or(options.MaxInputSize, DefaultMaxInputSize), math.MaxInt/8)
	options.Log = cmp.Or(options.Log, slog.Default())
	if options.Limits == nil {
		options.Limits = overload.New(overload.Options{}, options.Log)
	}
	s := &Server{api: server, options: options, conns: newWatcher(options.Limits)}
	s.openai = openai.Service{Models: server, Templates: options.Templates}
	s.http = fasthttp.Server{
		Handler:      s.handle,
		ErrorHandler: refuseMalformed,
		ConnState:    func(c net.Conn, state fasthttp.ConnState) { c.(*conn).observe(state) },
		Logger:       debugLogger{options.Log},
		// Handlers read the bodies, so memory follows the bytes and not Content-Length.
		StreamRequestBody:            true,
		DisablePreParseMultipartForm: true,
		ReadBufferSize:               maxHeaderSize,
		WriteBufferSize:              maxHeaderSize,
		NoDefaultServerHeader:        true,
		NoDefaultContentType:         true,
		NoDefaultDate:                true,
		SecureErrorLogMessage:        true,
	}
	if options.Access != nil {
		s.http.HeaderReceived = s.skipBodyWithoutKey
	}
	return s
}

// Serve accepts connections until Shutdown, and then returns nil. It closes the listener.
func (s *Server) Serve(listener net.Listener) error {
	defer func() { _ = listener.Close() }()
	s.mu.Lock()
	s.listeners = append(s.listeners, listener)
	closed := s.closed
	s.mu.Unlock()
	if closed {
		return nil
	}

	policy := newPolicy(listener.Addr(), s.options.AllowedOrigins, s.options.AllowedHosts)
	for {
		socket, err := listener.Accept()
		switch {
		case err == nil:
			s.start(newConn(socket, policy))
		case s.draining.Load() && errors.Is(err, net.ErrClosed):
			return nil
		case outOfResources(err):
			s.options.Log.Warn("cannot accept HTTP connections for now", "error", err)
			time.Sleep(250 * time.Millisecond)
		default:
			return fmt.Errorf("accepting HTTP connections on %v: %w", listener.Addr(), err)
		}
	}
}

func outOfResources(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) ||
		errors.Is(err, syscall.ENOBUFS) || errors.Is(err, syscall.ENOMEM)
}

func (s *Server) start(c *conn) {
	if s.options.Spin {
		c.spinner.latest = &s.latest
	}
	if !s.conns.add(c) {
		c.abort()
		return
	}
	go func() {
		defer s.conns.remove(c)
		if err := s.http.ServeConn(c); err != nil {
			s.options.Log.Debug("HTTP connection failed", "client", c.RemoteAddr(), "error", err)
		}
		c.finish()
	}()
}

// BeginDrain makes every response its connection's last, so that clients go
// elsewhere. The caller may then close the listener.
// A connection in the middle of a sequence stays until that ends.
func (s *Server) BeginDrain() { s.draining.Store(true) }

// CloseIdle closes the connections that no response has sent away, as their next
// request would be refused. One that a client is about to use loses that request, so
// it is for well after BeginDrain.
func (s *Server) CloseIdle() { s.conns.shed() }

// Shutdown stops accepting, closes idle connections and waits for the requests
// under way. If ctx ends first, it closes every connection, and returns ctx's
// error if that cut off a response.
func (s *Server) Shutdown(ctx context.Context) error {
	s.BeginDrain()
	s.mu.Lock()
	s.closed = true
	for _, listener := range s.listeners {
		_ = listener.Close()
	}
	s.mu.Unlock()

	select {
	case <-s.conns.drain():
		return nil
	case <-ctx.Done():
		if s.conns.abortAll() {
			return ctx.Err()
		}
		return nil
	}
}

// debugLogger takes fasthttp's messages, which are all about a client's conduct.
type debugLogger struct{ log *slog.Logger }

func (l debugLogger) Printf(format string, args ...any) {
	l.log.Debug("HTTP connection failed", "error", fmt.Sprintf(format, args...))
}
