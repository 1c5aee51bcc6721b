package api

import (
	"context"
	"iter"
	"regexp"
	"slices"
	"strings"

	"neso/internal/access"
	"neso/internal/infer"
)

// ForwardedHeaders returns the headers whose names match, as parameters. It leaves out those
// that gate checks, and those that would pass for a parameter of the protocol's.
func ForwardedHeaders(headers iter.Seq2[string, string], pattern *regexp.Regexp, gate *access.Gate) (forwarded infer.Parameters) {
	for name, value := range headers {
		if pattern.MatchString(name) && !gate.Consumes(name) && !isReserved(strings.ToLower(name)) {
			forwarded = append(forwarded, infer.Parameter{Key: name, Value: strings.ToValidUTF8(value, "\uFFFD")})
		}
	}
	// Sorted, so that equal requests look equal to a model. Of several with one name, the last counts.
	slices.Reverse(forwarded)
	slices.SortStableFunc(forwarded, func(a, b infer.Parameter) int { return strings.Compare(a.Key, b.Key) })
	return slices.CompactFunc(forwarded, func(a, b infer.Parameter) bool { return a.Key == b.Key })
}

func isReserved(key string) bool {
	switch key {
	case "sequence_id", "sequence_start", "sequence_end", "priority", "timeout", "binary_data_output", "headers":
		return true
	default:
		return strings.HasPrefix(key, "triton_")
	}
}

// A Caller is what each of the requests that are made for one call takes from it.
type Caller struct {
	Trace   infer.Trace
	Headers infer.Parameters
}

type callerKey struct{}

// WithCaller returns a context that CallerOf finds caller in.
func WithCaller(ctx context.Context, caller Caller) context.Context {
	if caller.Trace == nil && caller.Headers == nil {
		return ctx
	}
	return context.WithValue(ctx, callerKey{}, caller)
}

// CallerOf returns the zero Caller if ctx has none.
func CallerOf(ctx context.Context) Caller {
	caller, _ := ctx.Value(callerKey{}).(Caller)
	return caller
}
