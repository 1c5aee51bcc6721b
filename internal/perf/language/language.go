// Package language makes a language model into a target for the load generator, by OpenAI's
// routes or by the tensors of Triton's vLLM backend. It has no tokenizer: it learns how long
// its prompts are from the server's own counts.
package language

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"neso/internal/infer"
	"neso/internal/perf"
)

// A Length is a normal distribution of token counts.
type Length struct{ Mean, StdDev int }

func (l Length) String() string {
	if l.StdDev == 0 {
		return fmt.Sprint(l.Mean)
	}
	return fmt.Sprintf("%d ± %d", l.Mean, l.StdDev)
}

// Options say what to ask of a model.
type Options struct {
	Model     string
	Streaming bool
	// Prompt is what the server should count, with its chat template and without a prefix.
	Prompt, Output Length
	// Prompts, if there are any, are sent in turn in place of made-up ones.
	Prompts []Prompt
	// Each prompt begins with one of so many Prefixes, which have PrefixTokens each.
	Prefixes, PrefixTokens int
	// Extra has further fields of a request, which win over the usual ones.
	Extra map[string]any
	// Seed chooses the lengths. The words differ from run to run unless Repeatable, since a
	// server may still have the last run's in its cache.
	Seed       uint64
	Repeatable bool
	// Timeout bounds each of the requests that come before the measurement.
	Timeout time.Duration
	// Statistics may be nil.
	Statistics func(context.Context) (*perf.ServerStatistics, error)
}

// A request has one prompt, or for embeddings a batch of them.
type request struct {
	prompts   []string
	maxTokens int
}

// A route is one way to ask a model. It is safe for concurrent use.
type route interface {
	// ask tells the answer of each part as it arrives, and returns after the last.
	ask(context.Context, request, *answer) error
}

// A dialect is a route to try, and what the user should know if it is the one that works.
type dialect struct {
	route route
	note  string
}

// A Target is a perf.Target.
type Target struct {
	options Options
	way     string
	// rows is 1 but for embeddings, which have no output tokens.
	rows    int
	route   route
	prompts *source
	client  *http.Client // nil for gRPC
	notes   []string
}

// prepare finds the first dialect that the server takes, and sizes the prompts by its counts.
func (t *Target) prepare(ctx context.Context, dialects []dialect) (*Target, error) {
	t.options.Timeout = cmp.Or(t.options.Timeout, perf.DefaultTimeout)
	t.prompts = newSource(t.options)
	if err := t.calibrate(ctx, dialects); err != nil {
		_ = t.Close()
		if t.options.Output.Mean > 0 && strings.Contains(err.Error(), "embeddings") {
			err = fmt.Errorf("%w; to measure embeddings, add --endpoint-type=embeddings", err)
		}
		return nil, fmt.Errorf("model %s failed a first request by %s: %w", infer.Quote(t.options.Model), t.way, err)
	}
	return t, nil
}

// Description says in a line what is sent.
func (t *Target) Description() string {
	o := &t.options
	parts := []string{t.way}
	if o.Streaming {
		parts = append(parts, "streamed")
	}
	if len(o.Prompts) > 0 {
		parts = append(parts, fmt.Sprintf("%d given prompts", len(o.Prompts)))
	} else {
		parts = append(parts, fmt.Sprintf("prompts of %v tokens", o.Prompt))
	}
	if o.Prefixes > 0 {
		parts = append(parts, fmt.Sprintf("after one of %d shared prefixes of %d", o.Prefixes, o.PrefixTokens))
	}
	if o.Output.Mean > 0 {
		parts = append(parts, fmt.Sprintf("answers of %v tokens", o.Output))
	}
	return strings.Join(parts, ", ")
}

// Notes are sentences on where the measurement departs from what was asked.
func (t *Target) Notes() []string { return t.notes }

// Close drops the connections.
func (t *Target) Close() error {
	if t.client != nil {
		t.client.CloseIdleConnections()
	}
	return nil
}

// Statistics implements perf.Target.
func (t *Target) Statistics(ctx context.Context) (*perf.ServerStatistics, error) {
	if t.options.Statistics == nil {
		return nil, nil
	}
	return t.options.Statistics(ctx)
}

// NewCaller implements perf.Target.
func (t *Target) NewCaller(context.Context) (perf.Caller, error) { return &caller{target: t}, nil }

type caller struct {
	target *Target
	answer answer
}

func (c *caller) Call(ctx context.Context) perf.Outcome {
	t := c.target
	r := t.prompts.next(t.rows)
	c.answer.reset()
	if err := t.route.ask(ctx, r, &c.answer); err != nil {
		return perf.Outcome{Err: err}
	}
	return c.answer.outcome(r, t.options.Streaming)
}

func (*caller) Close() error { return nil }

// readExtra refuses the fields that would change what is measured behind the Options' back. A
// limit among them becomes the output length.
func (o *Options) readExtra() error {
	for _, name := range []string{"model", "messages", "prompt", "input", "text_input", "stream", "n"} {
		if _, set := o.Extra[name]; set {
			return fmt.Errorf("--extra-inputs cannot set %s, on which the measurement depends", infer.Quote(name))
		}
	}
	for _, name := range []string{maxTokens, maxCompletionTokens} {
		if value, set := o.Extra[name]; set {
			limit, err := whole(value)
			if err != nil || limit < 1 || limit > MostTokens {
				return fmt.Errorf("--extra-inputs has %s for %s; expected a whole number from 1 to %d", infer.Quote(fmt.Sprint(value)), name, MostTokens)
			}
			o.Output = Length{Mean: int(limit)}
		}
	}
	return nil
}
