package httpapi

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"

	"neso/internal/access/accesstest"
)

// startTLS returns a server, whose own dial is in plain text, and a dial that encrypts.
func startTLS(t *testing.T, f *fake) (*testServer, func() (*client, *tls.Conn)) {
	t.Helper()
	s := start(t, f, Options{Spin: true})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	identity := accesstest.NewIdentity(t, "server")
	s.address = listener.Addr().String()
	config := &tls.Config{Certificates: []tls.Certificate{identity.Pair}}
	go func() { _ = s.Serve(WithTLS(listener, config, slog.New(slog.DiscardHandler))) }()
	return s, func() (*client, *tls.Conn) {
		c := s.dial()
		secure := tls.Client(c.TCPConn, identity.Client())
		c.reader = bufio.NewReader(secure)
		return c, secure
	}
}

func sendOver(t *testing.T, secure *tls.Conn, text string) {
	t.Helper()
	if _, err := io.WriteString(secure, text); err != nil {
		t.Fatal(err)
	}
}

func TestTLSAnswersRequestsThatArriveTogetherOrApart(t *testing.T) {
	s, dial := startTLS(t, &fake{})
	c, secure := dial()
	// The last of these wait decrypted, where no poll of the socket sees them.
	for _, count := range []int{1, 1, 200, 1} {
		sendOver(t, secure, strings.Repeat(wire(postInfer, smallBody), count))
		for range count {
			c.receive().want(t, 200, smallAnswer)
		}
	}
	sendOver(t, secure, wire("POST /nowhere", strings.Repeat(" ", 8<<20)))
	c.receive().want(t, 404, "no route")

	s.do(postInfer, smallBody).want(t, 400, "this port speaks TLS")
}

func TestAHangUpUnderTLSCancelsOnlyThatRequest(t *testing.T) {
	f, entered, release := held()
	_, dial := startTLS(t, f)
	patient, patientTLS := dial()
	sendOver(t, patientTLS, wire(postInfer, smallBody))
	patientRequest := <-entered
	sendOver(t, patientTLS, wire("GET /v2/health/live", "")) // unread bytes are no hang-up

	for _, hangUp := range []func(*tls.Conn) error{(*tls.Conn).Close, func(c *tls.Conn) error { return c.NetConn().Close() }} {
		_, secure := dial()
		sendOver(t, secure, wire(postInfer, smallBody))
		request := <-entered
		if err := hangUp(secure); err != nil {
			t.Fatal(err)
		}
		wantCancelled(request, t)
	}
	if patientRequest.Err() != nil {
		t.Error("a client that stayed was cancelled")
	}
	close(release)
	patient.receive().want(t, 200, smallAnswer)
	patient.receive().want(t, 200, "")
}

func TestShutdownDoesNotWaitForAHandshake(t *testing.T) {
	s, dial := startTLS(t, &fake{})
	silent := s.dial()
	c, secure := dial() // which is accepted after the silent one
	sendOver(t, secure, wire("GET /v2/health/live", ""))
	c.receive().want(t, 200, "")
	ctx, cancel := context.WithTimeout(t.Context(), handshakeTimeout/2)
	defer cancel()
	if err := s.Shutdown(ctx); err != nil || ctx.Err() != nil {
		t.Errorf("got %v, and its context %v", err, ctx.Err())
	}
	if _, err := io.ReadAll(silent); err != nil {
		t.Error(err)
	}
}
