package ensemble

import (
	"cmp"
	"context"
	"sync"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// A stream is the sink of one call to a decoupled member. It starts a frame for
// each response, and they reach their exit in the order of the responses.
type stream struct {
	parent   *frame
	step     *node
	sequence infer.Sequence // the call's
	window   limiter
	frames   sync.WaitGroup
	latest   turn // the newest frame's
	// The member's first error stops it at once, unless that would end its sequence,
	// but ends the run only when the responses before it have been delivered.
	err  error
	stop context.CancelFunc
	// ended gets the final response's frame, or nil if it had no outputs. Playing it
	// is left to the goroutine that made the call, since a final Send must not wait.
	ended chan *frame
}

// stream calls a decoupled step, and returns when all that follows from it is done.
func (f *frame) stream(n *node) {
	inputs, state := f.inputsOf(n), &f.nodes[n.index]
	request := f.run.stepRequest(n, state.sequence.Load())
	s := &stream{parent: f, step: n, sequence: request.Sequence, window: newLimiter(n.window), ended: make(chan *frame, 1)}
	request.Inputs, request.Sink = inputs, s
	request.Context, s.stop = context.WithCancel(request.Context)
	defer s.stop()

	f.order.wait(f.run.ctx)
	places := f.placesAt(n)
	admitted := f.admit(n, places)
	if !admitted {
		s.ended <- nil
	} else if err := f.run.invoker.Submit(request); err != nil {
		s.Send(infer.Response{Err: err, Final: true})
	}
	f.order.pass()
	state.turn.pass()

	last := <-s.ended
	if admitted {
		places.release()
	}
	tensor.ReleaseAll(inputs)
	if last != nil {
		last.play()
	}
	s.frames.Wait()
	if s.err != nil {
		f.run.fail(n, s.err)
	}
}

// Send implements infer.Sink.
func (s *stream) Send(response infer.Response) {
	if response.Final {
		s.ended <- s.frameFor(response)
		return
	}
	r := s.parent.run
	if s.step.neverWaits && len(s.window) == cap(s.window) {
		r.fail(s.step, infer.Errorf(infer.Unavailable,
			"it is %d responses ahead, and cannot wait, as a later step needs the same model; read faster, or give that step a copy of the model", cap(s.window)))
	}
	hasRoom := s.window.acquire(r.ctx)
	f := s.frameFor(response)
	play := func() {
		if f != nil {
			f.play()
		}
		if hasRoom {
			s.window.release()
		}
	}
	if next := s.step.next; f == nil || len(next.nodes) == 1 && next.exit().next == nil {
		play() // straight to the caller, whose pace then holds the member back
	} else {
		s.frames.Go(play)
	}
}

// frameFor takes a response over, and returns nil if nothing is to follow from it.
func (s *stream) frameFor(response infer.Response) *frame {
	defer response.Release()
	r := s.parent.run
	chosen, err := sequenceAfter(s.parent.nodes[s.step.index].sequence.Load(), &s.sequence, response.Parameters)
	if s.err = cmp.Or(s.err, response.Err, err); s.err != nil {
		if !s.step.keeps(s.sequence) {
			s.stop()
		}
		return nil
	}
	if len(response.Outputs) == 0 || !r.reaches(s.step) {
		return nil
	}
	id := s.sequence.ID
	if chosen != nil {
		id = chosen.ID
	}
	f := r.newFrame(s.step.next, id)
	s.latest = s.latest.following()
	f.order, f.isLast = s.latest, s.parent.isLast && response.Final
	f.ready = f.distribute(f.stage.sources, response.Outputs, chosen)
	return f
}
