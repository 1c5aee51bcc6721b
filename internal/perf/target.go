// Package perf puts a model under load and measures it. It knows no protocol: a Target makes
// the calls.
package perf

import (
	"context"
	"time"
)

// A Target is a model on a server, ready to be called. It must be safe for concurrent use.
type Target interface {
	// NewCaller is called once for each request that is in flight at the same time. ctx lasts
	// until the Caller has been closed, even through an interrupt.
	NewCaller(ctx context.Context) (Caller, error)
	// Statistics returns the server's running totals, or nil if it keeps none.
	Statistics(ctx context.Context) (*ServerStatistics, error)
}

// A Caller sends one request at a time, from one goroutine.
type Caller interface {
	// Call sends the next input and waits for the whole answer. Every call gets the same ctx, and
	// must return soon after it ends.
	Call(ctx context.Context) Outcome
	// Close ends what the Caller began, such as a sequence, in a bounded time.
	Close() error
}

// An Outcome is what came of one call.
type Outcome struct {
	Err error
	// Rows is the request's batch size. Zero counts as one.
	Rows int
	// Responses is how many responses a stream gave. It is ignored unless FirstResponse is set.
	Responses int
	// FirstResponse is when a stream's first response came, or a language model's first token.
	// It is zero unless the answer was streamed.
	FirstResponse time.Time

	// The rest is for language models.
	PromptTokens, CachedTokens, OutputTokens int
	// Estimated says that the token counts are not the server's.
	Estimated bool
	// Gaps has, for each token after the first, the time since the one before. The Caller may
	// reuse it in its next Call.
	Gaps []time.Duration
}

// ServerStatistics are a model's totals since it was loaded.
type ServerStatistics struct {
	Model, Version string
	// Requests counts those that succeeded, which the durations are summed over.
	Requests                                                uint64
	Rows, Executions, CacheHits                             uint64
	Total, Queue, ComputeInput, ComputeInfer, ComputeOutput time.Duration
	// Members are an ensemble's models.
	Members []ServerStatistics
}
