package httpapi

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
)

// held scripts a model that reports each request's context, and answers once
// released. It gives up if the context ends.
func held() (f *fake, entered chan context.Context, release chan struct{}) {
	entered, release = make(chan context.Context, 1), make(chan struct{})
	return &fake{infer: func(r *infer.Request) (infer.Response, error) {
		entered <- r.Context
		select {
		case <-release:
			return echo(r)
		case <-r.Context.Done():
			return infer.Response{}, r.Context.Err()
		}
	}}, entered, release
}

func wantCancelled(ctx context.Context, t *testing.T) {
	t.Helper()
	select {
	case <-ctx.Done():
	case <-time.After(20 * time.Second):
		t.Fatal("the request was not cancelled")
	}
}

func TestHangUpCancelsOnlyThatRequest(t *testing.T) {
	f, entered, release := held()
	s := start(t, f, Options{})
	patient := s.dial()
	// The second request waits unread in the socket, and must not pass for a hang-up.
	patient.send(wire(postInfer, smallBody))
	<-entered
	patient.send(wire("GET /v2", ""))
	for range 2 {
		c := s.dial()
		c.send(wire(postInfer, smallBody))
		ctx := <-entered
		_ = c.Close()
		wantCancelled(ctx, t)
	}
	close(release)
	patient.receive().want(t, 200, smallAnswer)
	patient.receive().want(t, 200, "neso")
}

func TestPanicCostsOneRequest(t *testing.T) {
	s := start(t, &fake{infer: func(*infer.Request) (infer.Response, error) { panic("boom") }}, Options{})
	s.do(postInfer, smallBody).want(t, 500, "its log has the cause")
	s.do("GET /v2/health/live", "").want(t, 200, "")
}

func TestShutdownFinishesRequestsAndClosesIdleConnections(t *testing.T) {
	f, entered, release := held()
	s := start(t, f, Options{})
	silent, pooled, busy := s.dial(), s.dial(), s.dial()
	pooled.send(wire("GET /v2", ""))
	pooled.receive()
	busy.send(wire(postInfer, smallBody))
	<-entered

	done := make(chan error, 1)
	go func() { done <- s.Shutdown(t.Context()) }()
	for _, c := range []*client{silent, pooled} {
		if _, err := c.reader.ReadByte(); !errors.Is(err, io.EOF) {
			t.Errorf("an idle connection got %v, want EOF", err)
		}
	}
	if len(done) > 0 {
		t.Error("Shutdown returned with a request under way")
	}
	close(release)
	if r := busy.receive().want(t, 200, smallAnswer); !r.closes {
		t.Error("the last response does not say that the connection closes")
	}
	if err := <-done; err != nil {
		t.Error(err)
	}
}

func TestShutdownByForce(t *testing.T) {
	f, entered, _ := held()
	s := start(t, f, Options{})
	s.dial().send(wire(postInfer, smallBody))
	request := <-entered
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := s.Shutdown(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("Shutdown returned %v", err)
	}
	wantCancelled(request, t)
}

// serveInMemory serves one connection that has no socket, for fake time and fuzzing.
func serveInMemory(f *fake, options Options) net.Conn {
	_, socket := serverInMemory(f, options)
	return socket
}

func serverInMemory(f *fake, options Options) (*Server, net.Conn) {
	options.Log = slog.New(slog.DiscardHandler)
	near, far := net.Pipe()
	s := New(f, options)
	s.start(newConn(far, newPolicy(&net.TCPAddr{IP: net.IPv6loopback}, nil, nil)))
	return s, near
}

func TestTimeouts(t *testing.T) {
	long := wire(postInfer, smallBody+strings.Repeat(" ", 10_000))
	for _, c := range []struct {
		name     string
		pieces   []string // sent half a minute apart
		work     time.Duration
		answered bool
		closedAt time.Duration
	}{
		{name: "idle", pieces: []string{long}, answered: true, closedAt: time.Hour},
		{name: "dripping headers", pieces: []string{"GET /v2", " HTTP/1.1\r\n"}, closedAt: time.Minute},
		{name: "stalled body", pieces: []string{long[:9000]}, closedAt: time.Minute},
		{name: "slow body", pieces: []string{long[:9000], long[9000:9100], long[9100:9200], long[9200:]}, answered: true, closedAt: time.Hour + 90*time.Second},
		{name: "slow model", pieces: []string{long}, work: 2 * time.Minute, answered: true, closedAt: time.Hour + 2*time.Minute},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				begin := time.Now()
				socket := serveInMemory(&fake{infer: func(r *infer.Request) (infer.Response, error) {
					time.Sleep(c.work)
					return echo(r)
				}}, Options{})
				for i, piece := range c.pieces {
					time.Sleep(time.Until(begin.Add(time.Duration(i) * 30 * time.Second)))
					if _, err := io.WriteString(socket, piece); err != nil {
						t.Fatal(err)
					}
				}
				got, _ := io.ReadAll(socket)
				late := time.Since(begin) - c.closedAt
				if strings.HasSuffix(string(got), smallAnswer) != c.answered || late < 0 || late > 2*slowSweep {
					t.Errorf("got %q, and the connection closed %v late", got, late)
				}
			})
		})
	}
}

// FuzzConnection sends any bytes at all. No answer may blame the server.
func FuzzConnection(f *testing.F) {
	f.Add(wire(postInfer, smallBody, "Accept-Encoding: gzip;q=0.5, *", "Origin: http://localhost:8000"))
	f.Add(wire(postInfer, chunked(compressed("deflate", smallBody), 9), "Content-Encoding: deflate", "Transfer-Encoding: chunked"))
	f.Add(wire(postInfer, compressed("gzip", "abcd"), "Content-Encoding: gzip", jsonLengthHeader(0)))
	f.Add(wire(postStream, `{"x":[1,2],"parameters":{"a":1}}`) + wire(postGenerate, `{"x":1}`))
	f.Add(wire("POST /v2/repository/models/a%20b/load", `{"parameters":{"config":"{}","file:1/a":"YQ=="}}`))
	f.Add(wire("POST /v2/repository/models/m/unload", `{"parameters":{"unload_dependents":true}}`) + wire("GET /v2/models/m/versions/1/stats", ""))
	f.Fuzz(func(t *testing.T, sent string) {
		synctest.Test(t, func(t *testing.T) {
			socket := serveInMemory(&fake{control: make(chan string, len(sent))}, Options{MaxInputSize: 1 << 12})
			go func() { _, _ = io.WriteString(socket, sent) }()
			if got, _ := io.ReadAll(socket); strings.Contains(string(got), " 500 Internal Server Error\r\n") {
				t.Fatalf("got %s", got)
			}
		})
	})
}

func TestDrainSendsClientsAwayAndStillAnswers(t *testing.T) {
	s := start(t, &fake{}, Options{})
	pooled := s.dial()
	pooled.send(wire("GET /v2", ""))
	if pooled.receive().closes {
		t.Error("a response before the drain closes its connection")
	}
	s.BeginDrain()
	for _, c := range []*client{pooled, s.dial()} {
		c.send(wire("GET /v2/health/live", ""))
		if !c.receive().want(t, 200, "").closes {
			t.Error("a response during the drain keeps its connection")
		}
	}
}

func TestShutdownWaitsOnlyForResponses(t *testing.T) {
	const timeout = 30 * time.Second
	long := wire(postInfer, smallBody+strings.Repeat(" ", 10_000))
	for name, c := range map[string]struct {
		sent string
		lost bool
	}{
		"half a request line": {"GET /v2 HT", false},
		"half a body":         {long[:9000], false},
		"an unread response":  {long, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := New(&fake{}, Options{Log: slog.New(slog.DiscardHandler)})
				near, far := net.Pipe()
				s.start(newConn(far, &policy{}))
				if _, err := io.WriteString(near, c.sent); err != nil {
					t.Fatal(err)
				}
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				defer cancel()
				begin := time.Now()
				err := s.Shutdown(ctx)
				if took := time.Since(begin); (err != nil) != c.lost || (took > time.Second) != c.lost {
					t.Errorf("Shutdown returned %v after %v", err, took)
				}
			})
		})
	}
}
