package worker

import (
	"context"
	"fmt"
	"sync"
	"time"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// A batch is one that this side has handed to the other.
type batch struct {
	id        uint64
	began     time.Duration
	origin    *infer.Origin // of its most deeply nested request
	blocked   infer.BlockedInstance
	lender    infer.Lender
	scheduled *infer.Batch  // may be nil
	onlyStep  infer.Step    // the trace of its request, if it has just one
	done      chan struct{} // closed when the instance has room again
	deadline  time.Time     // the latest of its requests', if all have one

	// Under the link's lock.
	executing    bool
	open, wanted int // requests without a final response, and those not cancelled
	abandonedAt  time.Duration
	ctx          context.Context // made when the first call needs it
	cancel       context.CancelFunc
}

// context is what the calls made for b inherit. It ends once all of b's requests
// are cancelled, and not when they are answered: a model may leave a call running.
func (b *batch) context() context.Context {
	if b.ctx == nil {
		if b.deadline.IsZero() {
			b.ctx, b.cancel = context.WithCancel(context.Background())
		} else {
			b.ctx, b.cancel = context.WithDeadline(context.Background(), b.deadline)
		}
		if b.wanted == 0 {
			b.cancel()
		}
	}
	return b.ctx
}

func (b *batch) finish() {
	if b.executing {
		b.executing = false
		close(b.done)
	}
}

// asked is a request that the other side is serving. Its inputs were copied, so it
// can be given up at any moment.
type asked struct {
	link    *Link
	id      uint64
	batch   *batch
	request *infer.Request
	unwatch func() bool
	// deviceOutputs is apart from the request, which is its caller's again once given up.
	deviceOutputs []string
	step          infer.Step
	asksVersion   bool // and has yet to hear it; under the link's lock

	// A sink may block on a response that is not final, and the link's reader must
	// not. So a stream's responses queue here for a goroutine of their own.
	mu         sync.Mutex
	queue      []infer.Response
	forwarding bool
	ended      bool // the final response is queued or sent
}

// execute hands over a batch, and returns when the instance has room again. If the
// link had already ended, it touches nothing and reports false.
func (l *Link) execute(instance int, requests []*infer.Request) bool {
	b := &batch{executing: true, done: make(chan struct{}), open: len(requests), wanted: len(requests)}
	b.blocked = infer.BlockedInstance{Model: requests[0].Model, Version: requests[0].Version}
	b.deadline = latestDeadline(requests)
	if b.scheduled = requests[0].Batch; b.scheduled != nil {
		b.lender = b.scheduled.Lender
	}

	l.mu.Lock()
	b.id = l.nextID()
	l.lastID += uint64(len(requests))
	l.mu.Unlock()

	buffer, _ := buffers.Get().(*[]byte)
	frame := le.AppendUint64(beginFrame(*buffer, frameRequests), b.id)
	frame = le.AppendUint32(le.AppendUint32(frame, uint32(instance)), uint32(len(requests)))
	defer func() { recycle(buffer, frame) }()
	var err error
	for i, r := range requests {
		if r.Origin != nil && (b.origin == nil || r.Origin.Depth > b.origin.Depth) {
			b.origin = r.Origin
		}
		if frame, err = l.appendMessage(frame, message{id: b.id + 1 + uint64(i), tensors: r.Inputs, outputs: r.Outputs, extras: withTrace(requestExtras(r), r, b.id+1+uint64(i))}); err != nil {
			break
		}
	}

	l.mu.Lock()
	if ended := l.ended != nil; ended || err != nil {
		l.mu.Unlock()
		if !ended {
			(&infer.Batch{Requests: requests}).Fail(err)
		}
		return !ended
	}
	// Under the lock, so that no cancellation overtakes the request that it is about.
	l.register(b, requests)
	l.socket.poller.noteBatch(len(requests))
	l.socket.send(endFrame(frame, 0), nil)
	l.mu.Unlock()
	<-b.done
	return true
}

// latestDeadline returns the zero time if any of the requests has none.
func latestDeadline(requests []*infer.Request) (latest time.Time) {
	for _, r := range requests {
		deadline, ok := r.Context.Deadline()
		if !ok {
			return time.Time{}
		}
		if deadline.After(latest) {
			latest = deadline
		}
	}
	return latest
}

// register needs the link's lock.
func (l *Link) register(b *batch, requests []*infer.Request) {
	b.began = l.now()
	l.batches[b.id] = b
	if len(requests) == 1 {
		b.onlyStep = requests[0].Step
	}
	all := make([]asked, len(requests))
	for i, r := range requests {
		a := &all[i]
		a.link, a.id, a.batch, a.request = l, b.id+1+uint64(i), b, r
		a.deviceOutputs, a.step, l.asked[a.id] = deviceOutputs(r), r.Step, a
		ctx := r.Context
		a.unwatch = context.AfterFunc(ctx, func() { a.giveUp(ctx.Err()) })
	}
}

func (a *asked) giveUp(cause error) {
	l, b := a.link, a.batch
	l.mu.Lock()
	if l.asked[a.id] == nil {
		l.mu.Unlock()
		return
	}
	if b.wanted--; b.wanted == 0 {
		if b.abandonedAt = l.now(); b.cancel != nil {
			b.cancel()
		}
	}
	l.settle(a)
	l.socket.send(appendNumbers(nil, frameCancel, a.id), nil)
	l.mu.Unlock()
	a.fail(fmt.Errorf("model %s: the caller gave up while the request ran: %w", infer.Quote(b.blocked.Model), cause))
}

// settle forgets a request, and its batch if that is over. It needs the link's lock.
func (l *Link) settle(a *asked) {
	delete(l.asked, a.id)
	a.batch.open--
	l.forgetIfOver(a.batch)
}

func (l *Link) forgetIfOver(b *batch) {
	if b.open == 0 && !b.executing {
		delete(l.batches, b.id)
	}
}

func (l *Link) receiveDone(id uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if b := l.batches[id]; b != nil {
		l.answered, l.longest = true, max(l.longest, l.now()-b.began)
		b.finish()
		l.forgetIfOver(b)
	}
}

func (l *Link) receiveResponse(c *cursor) error {
	m, err := l.readMessage(c)
	l.mu.Lock()
	a := l.asked[m.id]
	if a != nil && a.asksVersion && m.extras != nil {
		a.request.Version, a.asksVersion = m.extras.Version, false
	}
	if a != nil && m.final && err == nil {
		l.settle(a)
	}
	l.mu.Unlock()
	if a == nil || err != nil {
		tensor.ReleaseAll(m.tensors)
		return err
	}

	response := infer.Response{Outputs: m.tensors, Final: m.final}
	if m.extras != nil {
		response.Parameters, response.Err = infer.Parameters(m.extras.Parameters), m.extras.Error.err()
	}
	for i := range m.tensors {
		if err := a.settleOutput(&m.tensors[i]); err != nil {
			response.Err = fmt.Errorf("model %s returned a malformed output %s: %w", infer.Quote(a.batch.blocked.Model), infer.Quote(m.tensors[i].Name), err)
		}
	}
	if response.Err != nil {
		response.Release()
		response.Outputs = nil
	}
	return a.forward(response)
}

func (a *asked) fail(err error) { _ = a.forward(infer.Response{Err: err, Final: true}) }

// forward passes a response to the request's sink, without waiting.
func (a *asked) forward(response infer.Response) error {
	a.mu.Lock()
	switch {
	case a.ended:
		a.mu.Unlock()
		response.Release()
		return nil
	case !response.Final && len(a.queue) > window:
		a.mu.Unlock()
		response.Release()
		return errMalformed
	}
	if a.ended = response.Final; a.ended {
		a.unwatch()
	}
	if response.Final && !a.forwarding {
		a.mu.Unlock()
		a.request.Sink.Send(response)
		return nil
	}
	defer a.mu.Unlock()
	if a.queue = append(a.queue, response); !a.forwarding {
		a.forwarding = true
		a.link.owed.Add(1)
		go a.forwardQueue()
	}
	return nil
}

func (a *asked) forwardQueue() {
	defer a.link.owed.Add(-1)
	a.mu.Lock()
	defer a.mu.Unlock()
	for len(a.queue) > 0 {
		response := a.queue[0]
		a.queue[0], a.queue = infer.Response{}, a.queue[1:]
		a.mu.Unlock()
		a.request.Sink.Send(response)
		if !response.Final {
			a.link.progress()
			a.link.socket.send(appendNumbers(nil, frameCredit, a.id), nil)
		}
		a.mu.Lock()
	}
	a.forwarding = false
}
