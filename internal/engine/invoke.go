package engine

import (
	"sync"
	"time"

	"neso/internal/infer"
	"neso/internal/lifecycle"
)

// Submit implements infer.Invoker.
func (e *Engine) Submit(r *infer.Request) error {
	r.Blocking = false
	return e.enter(r, &call{}, false)
}

// Infer implements infer.Invoker.
func (e *Engine) Infer(r *infer.Request) (infer.Response, error) {
	w := &waiter{}
	w.answered.Add(1)
	r.Sink, r.Blocking = w, true
	if err := e.enter(r, &w.call, true); err != nil {
		return infer.Response{}, err
	}
	// A cancelled request is answered too, and until then the model may read it.
	w.answered.Wait()
	return w.response, w.response.Err
}

// A waiter is the sink of a request whose caller waits for its only response.
type waiter struct {
	call     call
	answered sync.WaitGroup
	response infer.Response
}

func (w *waiter) Send(response infer.Response) {
	w.response = response
	w.answered.Done()
}

// enter takes r to its scheduler, with c in front of its sink.
func (e *Engine) enter(r *infer.Request, c *call, unary bool) error {
	r.Received, r.Batch = time.Now(), nil
	v, err := e.models.Acquire(r)
	if err != nil {
		return err
	}
	return e.schedule(r, v, c, unary)
}

// schedule takes over one use of v.
func (e *Engine) schedule(r *infer.Request, v *lifecycle.Version, c *call, unary bool) (err error) {
	r.Version, r.Cache = v.Number, infer.CacheUse{}
	if unary && v.Config.GetModelTransactionPolicy().GetDecoupled() {
		err = infer.Errorf(infer.Unsupported, "model %s is decoupled, so it may answer any number of times; call it on a gRPC stream", infer.Quote(r.Model))
	} else {
		err = v.Signature.Admit(r)
	}
	if err == nil {
		err = fetchInputs(r, v)
	}
	if err == nil && r.Origin != nil {
		err = e.waits.add(r.Origin, v)
	}
	if err != nil {
		v.Release()
		return err
	}

	if r.Headers != nil {
		addHeaders(r, v)
	}
	if r.Trace != nil {
		r.Step = r.Trace.Follow(r, isEnsemble(v))
	}
	*c = call{waits: &e.waits, request: r, version: v, next: r.Sink}
	r.Sink, r.Queued = c, time.Now()
	if err := v.Scheduler.Submit(r); err != nil {
		r.Sink = c.next
		c.end(err)
		return err
	}
	return nil
}

// A call is the engine's sink for one request. It holds the version until the
// final response.
type call struct {
	waits   *waits
	request *infer.Request
	version *lifecycle.Version
	next    infer.Sink
	err     error // the first, which is the one that counts

	responded bool
	loan      streamLoan
}

func (c *call) Send(response infer.Response) {
	v := c.version
	if response.Err == nil {
		response.Err = v.Signature.Present(c.request, response.Outputs)
	}
	if response.Err != nil {
		response.Release()
		response.Outputs = nil
		if c.err == nil {
			c.err = response.Err
		}
	}
	if step := c.request.Step; step != nil {
		step.Respond(response.Outputs)
	}
	if !c.responded {
		c.responded = true
		v.Stats.RecordFirstResponse(c.request, &response)
	}
	if !response.Final && c.request.Origin != nil {
		defer c.loan.during(c.request.Batch)()
	}
	if response.Final {
		// Counted first, so that a caller who has an answer finds it in the statistics.
		c.end(c.err)
	}
	c.next.Send(response)
}

func (c *call) end(err error) {
	if origin := c.request.Origin; origin != nil {
		c.waits.remove(origin, c.version)
	}
	c.version.Stats.Record(c.request, err)
	if step := c.request.Step; step != nil {
		step.End(c.request, err)
	}
	c.version.Release()
}
