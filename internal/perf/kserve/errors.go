package kserve

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"time"

	"neso/internal/infer"
)

var errStreamNeedsGRPC = errors.New("only gRPC can stream responses; add -i grpc, and give the gRPC port in -u (8001 by default)")

// A ServerError is a server's refusal of a call.
type ServerError struct {
	// Status is that of HTTP or gRPC, such as "HTTP 400". It is empty for an error on a stream.
	Status string
	// Message is the server's text, escaped and bounded.
	Message string
	kind    refusalKind
}

type refusalKind uint8

const (
	failed refusalKind = iota
	absent             // the server has no such route or model
	denied             // it wants credentials
)

func (e *ServerError) Error() string {
	switch {
	case e.Status == "":
		return e.Message
	case e.Message == "":
		return e.Status
	default:
		return e.Message + " (" + e.Status + ")"
	}
}

// Denied reports whether the server wants other credentials.
func (e *ServerError) Denied() bool { return e.kind == denied }

// printable makes a server's text into one line that no terminal acts on.
func printable(text string) string {
	const limit = 1000
	if text = strings.TrimSpace(text); len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "..."
	}
	return infer.Printable(text)
}

func malformed(err error) error {
	return fmt.Errorf("the server's answer does not follow the KServe v2 protocol: %s", printable(err.Error()))
}

func (o *Options) timedOut(timeout time.Duration) error {
	return fmt.Errorf("no answer from %s within %v", o.Address, timeout)
}

func (o *Options) nothingListening() error {
	return fmt.Errorf("nothing is listening at %s; start the server, or check the address", o.Address)
}

func (o *Options) notTLS() error {
	return fmt.Errorf("%s does not speak TLS; connect without it", o.Address)
}

// unreachable explains a failure to connect.
func (o *Options) unreachable(err error) error {
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return o.notTLS()
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return o.nothingListening()
	}
	if errors.Is(err, syscall.EMFILE) {
		return fmt.Errorf("cannot open another connection to %s; raise ulimit -n, or lower the load", o.Address)
	}
	return fmt.Errorf("cannot connect to %s: %s", o.Address, cause(err))
}

// cause leaves out a connection's addresses, so that like failures read alike and are counted together.
func cause(err error) string {
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		err = failure.Err
	}
	return printable(err.Error())
}
