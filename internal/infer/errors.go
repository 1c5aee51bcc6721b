package infer

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A Code classes an error by what the caller can do about it. Only the protocol
// layer turns one into a status.
type Code uint8

// The codes. An error that carries none is Internal.
const (
	Internal         Code = iota // the server or the model failed
	InvalidArgument              // the request is wrong, and will be again
	NotFound                     // no such model or version
	Unavailable                  // refused for now; a retry may work
	Unsupported                  // well formed, but beyond this server or model
	AlreadyExists                // the name is taken
	Cancelled                    // the caller gave up
	DeadlineExceeded             // the caller's deadline passed
	Forbidden                    // the operator has not allowed it
	Unknown                      // a model failed and chose to say no more
)

type codedError struct {
	code Code
	err  error
}

func (e *codedError) Error() string { return e.err.Error() }
func (e *codedError) Unwrap() error { return e.err }

// Errorf is fmt.Errorf with a code.
func Errorf(code Code, format string, args ...any) error {
	return &codedError{code, fmt.Errorf(format, args...)}
}

// Invalidf is Errorf for the commonest code, InvalidArgument.
func Invalidf(format string, args ...any) error {
	return Errorf(InvalidArgument, format, args...)
}

// CodeOf returns the outermost code in err's chain. A context's errors have theirs.
func CodeOf(err error) Code {
	if coded, ok := errors.AsType[*codedError](err); ok {
		return coded.code
	}
	switch {
	case errors.Is(err, context.Canceled):
		return Cancelled
	case errors.Is(err, context.DeadlineExceeded):
		return DeadlineExceeded
	default:
		return Internal
	}
}

// Quote puts a user's text in a message: in single quotes, as the messages that
// Triton's clients match have it, escaped, and cut to a readable length.
func Quote(text string) string {
	const limit = 200
	ellipsis := ""
	if len(text) > limit {
		text, ellipsis = strings.ToValidUTF8(text[:limit], ""), "..."
	}
	escaped := strconv.Quote(text)
	return "'" + escaped[1:len(escaped)-1] + ellipsis + "'"
}

// Printable escapes whatever a terminal would act on.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
