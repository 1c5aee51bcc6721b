package generator

import (
	"errors"
	"sync/atomic"
	"time"

	"neso/internal/cpu"
	"neso/internal/native/llama"
)

// A runner is the decoder over llama.cpp. It belongs to the loop, but for its atomics.
type runner struct {
	// Context is nil until Resize and after Drop.
	*llama.Context
	model   *llama.Model
	options llama.ContextOptions
	// throttle lowers options.Threads while other processes have the cores. It is nil on cards.
	throttle *cpu.Throttle
	// prepare is called before model gets a new context, and may replace it.
	prepare func() error

	bytes atomic.Int64
	// stepBegan is on the clock of uptime, and 0 between steps.
	stepBegan atomic.Int64
}

var started = time.Now()

func uptime() time.Duration { return time.Since(started) }

func (r *runner) Resize(cells, slots int) error {
	r.options.Tokens, r.options.Sequences = cells, slots
	if err := r.prepare(); err != nil {
		return err
	}
	return r.moveTo(r.model)
}

// moveTo puts the sequences in a new context, on a model of the same file.
func (r *runner) moveTo(model *llama.Model) (err error) {
	r.model = model
	if r.Context == nil {
		r.Context, err = model.NewContext(r.options)
	} else {
		r.Context, err = r.Replace(model, r.options)
	}
	if err != nil {
		r.bytes.Store(0)
		return err
	}
	r.bytes.Store(r.Bytes)
	if !r.HasCache() {
		r.Drop()
		return errors.New("the model is an encoder, but its file does not say that its attention is not causal")
	}
	return nil
}

func (r *runner) Drop() {
	if r.Context != nil {
		r.Close()
		r.Context = nil
	}
	r.bytes.Store(0)
}

func (r *runner) setThreads(threads int) { r.options.Threads = threads }

func (r *runner) Decode(spans []llama.Span) error { return r.decodeIn(r.Context, spans) }

func (r *runner) decodeIn(c *llama.Context, spans []llama.Span) (err error) {
	r.stepBegan.Store(int64(uptime()))
	defer r.stepBegan.Store(0)
	if r.throttle == nil {
		return c.Decode(spans)
	}
	r.throttle.Run(func(threads int) {
		c.SetThreads(min(threads, r.options.Threads))
		err = c.Decode(spans)
	})
	return err
}

// stepAge is how long the step in progress has run, or 0.
func (r *runner) stepAge() time.Duration {
	if began := r.stepBegan.Load(); began != 0 {
		return uptime() - time.Duration(began)
	}
	return 0
}
