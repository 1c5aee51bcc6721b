package openai

import (
	"context"

	"neso/internal/infer"
)

const (
	// mostRunning is how many of a call's prompts are with the model at once: enough to
	// fill its batches, and not so many that a long list shuts other clients out.
	mostRunning = 64
	// unreadResponses is how far a model may get ahead of its reader.
	unreadResponses = 16
)

// A batch runs one request for each of a call's prompts, and merges their responses.
// Only the sinks are for other goroutines.
type batch struct {
	model *model
	forms []*form
	field string // that the prompts came from

	ctx    context.Context
	cancel context.CancelFunc
	// answers has room for the slots and for every final response, which must not wait.
	answers chan answer
	slots   chan struct{}

	submitted, running int
	window             int // the most that may run
}

// An answer is a response to the prompt with that index.
type answer struct {
	infer.Response
	prompt int
}

// newBatch submits nothing yet. close must follow.
func newBatch(ctx context.Context, m *model, forms []*form, field string) *batch {
	b := &batch{model: m, forms: forms, field: field, window: min(len(forms), mostRunning)}
	b.answers, b.slots = make(chan answer, unreadResponses+b.window), make(chan struct{}, unreadResponses)
	b.ctx, b.cancel = context.WithCancel(ctx)
	return b
}

func (b *batch) done() bool { return b.submitted == len(b.forms) && b.running == 0 }

// ready reports whether next has a response at hand.
func (b *batch) ready() bool { return len(b.answers) > 0 }

// next waits for a response, which the caller must release. The batch must not be done.
func (b *batch) next() (answer, error) {
	if err := b.fill(); err != nil {
		return answer{}, explain(err, b.field)
	}
	a := b.receive()
	if a.Err == nil && a.Final {
		// A model may end a cancelled request as if it had finished.
		a.Err = b.ctx.Err()
	}
	if a.Err != nil {
		a.Release()
		return answer{}, explain(a.Err, b.field)
	}
	return a, nil
}

func (b *batch) fill() error {
	for b.submitted < len(b.forms) && b.running < b.window {
		f := b.forms[b.submitted]
		// The engine reshapes inputs in place, and these may have to be sent again.
		r := &infer.Request{Context: b.ctx, Inputs: append(f.inputs[:0:0], f.inputs...), Outputs: f.outputs, Sink: sink{b, b.submitted}}
		switch err := b.model.submit(r); {
		case err == nil:
			b.running++
			if b.submitted++; b.submitted == len(b.forms) {
				b.model.release()
			}
		case b.running > 0 && isQueueFull(err):
			b.window = b.running // the call's own requests may be what fills it
		default:
			return err
		}
	}
	return nil
}

func (b *batch) receive() answer {
	a := <-b.answers
	if a.Final {
		b.running--
	} else {
		<-b.slots
	}
	return a
}

// close cancels what is left, and returns once the model has let go of it.
func (b *batch) close() {
	b.cancel()
	b.model.release()
	for b.running > 0 {
		a := b.receive()
		a.Release()
	}
}

type sink struct {
	*batch
	prompt int
}

func (s sink) Send(response infer.Response) {
	if !response.Final {
		select {
		case s.slots <- struct{}{}:
		case <-s.ctx.Done():
			response.Release()
			return
		}
	}
	s.answers <- answer{response, s.prompt}
}
