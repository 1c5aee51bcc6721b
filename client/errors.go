package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// The kinds of [Error], for [errors.Is]. A call that ends with its context, or with a deadline in
// the server, is of the kind [context.Canceled] or [context.DeadlineExceeded] instead.
var (
	// ErrInvalid is a mistake in a request, as found by the client or the server.
	ErrInvalid = errors.New("invalid request")
	// ErrNotFound is a model, version or output that is not there.
	ErrNotFound = errors.New("not found")
	// ErrUnauthenticated is a missing or wrong API key.
	ErrUnauthenticated = errors.New("unauthenticated")
	// ErrForbidden is a call that the key has no right to, or that the server does not allow.
	ErrForbidden = errors.New("forbidden")
	// ErrUnavailable is a refusal for now, as by a server that is overloaded or stopping.
	ErrUnavailable = errors.New("unavailable")
	// ErrUnsupported is something that the server or the protocol cannot do.
	ErrUnsupported = errors.New("unsupported")
	// ErrConnection is a connection that could not be made, or was lost. The request may have run.
	ErrConnection = errors.New("connection failed")
	// ErrFailed is any other failure of the model or the server, or an answer that makes no sense.
	ErrFailed = errors.New("failed")
)

// An Error is why a call failed. All errors of this package are of this type, except [io.EOF].
type Error struct {
	// Kind is one of the Err variables, or one of the two errors of a context.
	Kind error
	// Model is the model that was called, if any.
	Model string
	// Message may be the server's text as it came, so escape it for a page or a terminal.
	Message string
	// RetryAfter is how long the server asked the client to wait, or 0 if it did not say.
	RetryAfter time.Duration

	cause error
}

func (e *Error) Error() string {
	if e.Model == "" || names(e.Message, e.Model) {
		return e.Message
	}
	return fmt.Sprintf("model %q: %s", e.Model, e.Message)
}

// Unwrap returns the kind, and any cause such as a [net.OpError].
func (e *Error) Unwrap() []error {
	if e.cause == nil {
		return []error{e.Kind}
	}
	return []error{e.Kind, e.cause}
}

func names(message, model string) bool {
	return strings.Contains(message, "'"+model+"'") || strings.Contains(message, `"`+model+`"`)
}

func failure(kind error, format string, args ...any) *Error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

func malformed(cause error) *Error {
	return failure(ErrFailed, "the answer does not follow the KServe v2 protocol: %v", cause)
}

// interrupted returns nil unless ctx has ended.
func interrupted(ctx context.Context) *Error {
	if ctx.Err() == nil {
		return nil
	}
	cause := context.Cause(ctx)
	// An errgroup's cause is another call's failure, whose kind must not pass for this call's.
	if _, ok := errors.AsType[*Error](cause); ok {
		return failure(ctx.Err(), "%v, after another call failed: %v", ctx.Err(), cause)
	}
	return &Error{Kind: ctx.Err(), Message: cause.Error(), cause: cause}
}

// about names the model in an error that was just made, and so is not shared.
func about(model string, err error) error {
	if e, ok := errors.AsType[*Error](err); ok {
		e.Model = model
	}
	return err
}
