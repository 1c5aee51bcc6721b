package openai

import (
	"context"
	"slices"

	"neso/internal/api"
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

	waiting []int // the prompts that have yet to be submitted
	running int
	window  int // the most that may run
}

// An answer is a response to the prompt with that index.
type answer struct {
	infer.Response
	prompt int
	// mayRetry says that it is the first, and that the call had other requests running.
	mayRetry bool
}

// newBatch submits nothing yet. close must follow.
func newBatch(ctx context.Context, m *model, forms []*form, field string) *batch {
	b := &batch{model: m, forms: forms, field: field, window: min(len(forms), mostRunning)}
	b.answers, b.slots = make(chan answer, unreadResponses+b.window), make(chan struct{}, unreadResponses)
	b.ctx, b.cancel = context.WithCancel(ctx)
	for i := range forms {
		b.waiting = append(b.waiting, i)
	}
	return b
}

func (b *batch) done() bool { return len(b.waiting) == 0 && b.running == 0 }

// ready reports whether there is a response at hand.
func (b *batch) ready() bool { return len(b.answers) > 0 }

// next waits for a response, which the caller must release. The batch must not be done.
func (b *batch) next() (answer, error) {
	for {
		b.fill()
		a := b.receive()
		if a.Err == nil && a.Final {
			// A model may end a cancelled request as if it had finished.
			a.Err = b.ctx.Err()
		}
		if a.Err == nil {
			return a, nil
		}
		a.Release()
		if !a.Final || !a.mayRetry || !isQueueFull(a.Err) {
			return answer{}, explain(a.Err, b.field)
		}
		// The call's own requests may be what fills the queue.
		b.waiting, b.window = append(b.waiting, a.prompt), max(1, min(b.window, b.running))
	}
}

func (b *batch) fill() {
	for len(b.waiting) > 0 && b.running < b.window {
		s := &sink{batch: b, prompt: b.waiting[0], mayRetry: b.running > 0}
		b.waiting, b.running = b.waiting[1:], b.running+1
		// The engine reshapes inputs in place, and these may have to be sent again.
		f, caller := b.forms[s.prompt], api.CallerOf(b.ctx)
		err := b.model.submit(&infer.Request{Context: b.ctx, Inputs: slices.Clone(f.inputs), Outputs: f.outputs, Sink: s, Trace: caller.Trace, Headers: caller.Headers})
		if len(b.forms) == 1 {
			b.model.release() // so that a slow reader keeps no version loaded
		}
		if err != nil {
			s.Send(infer.Response{Err: err, Final: true})
			b.window = b.running
		}
	}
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
	prompt   int
	mayRetry bool
}

func (s *sink) Send(response infer.Response) {
	if !response.Final {
		select {
		case s.slots <- struct{}{}:
		case <-s.ctx.Done():
			response.Release()
			return
		}
	}
	a := answer{response, s.prompt, s.mayRetry}
	s.mayRetry = false
	s.answers <- a
}
