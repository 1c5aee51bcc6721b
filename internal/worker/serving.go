package worker

import (
	"cmp"
	"context"
	"sync"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// A delivery is the requests of one frame from the other side. Each has its Context
// and Sink, and is owed a final response.
type delivery struct {
	link     *Link
	batch    uint64
	instance int
	requests []*infer.Request
	all      []*served // the refused ones too

	mu sync.Mutex
	// While holding, final responses gather in held, to share a write with done.
	holding bool
	held    []byte
}

// served is the sink of one of those requests.
type served struct {
	delivery *delivery
	id       uint64
	request  infer.Request
	// inputs is apart from the request's, which other layers may reorder or add to.
	inputs       []tensor.Tensor
	ctx          context.Context
	cancel       context.CancelFunc
	refusal      error      // what is wrong with the request, short of a malformed frame
	trace        *wireTrace // that the request names
	tellsVersion bool
	credits      chan struct{} // holds a token for each response that has yet to be consumed
}

func (l *Link) receiveRequests(c *cursor) error {
	d := &delivery{link: l, batch: c.uint64(), instance: int(c.uint32())}
	var all []*served
	for count := c.uint32(); count > 0; count-- {
		m, err := l.readMessage(c)
		all = append(all, &served{delivery: d, id: m.id, inputs: m.tensors, credits: make(chan struct{}, window)})
		if err != nil {
			for _, s := range all {
				tensor.ReleaseAll(s.inputs)
			}
			return err
		}
		s := all[len(all)-1]
		s.request = infer.Request{Inputs: append([]tensor.Tensor(nil), m.tensors...), Outputs: m.outputs, Sink: s}
		s.refusal = m.extras.fill(&s.request)
		if m.extras != nil {
			s.trace, s.tellsVersion = m.extras.Trace, m.extras.AsksVersion
		}
	}
	if c.short || len(all) == 0 {
		return errMalformed
	}

	l.mu.Lock()
	parent := context.Background()
	b := l.batches[d.batch]
	if b != nil {
		parent = b.context()
	}
	d.all, parent = all, context.WithValue(parent, deliveryKey{}, d)
	for _, s := range all {
		s.ctx, s.cancel = context.WithCancel(parent)
		s.request.Context, s.request.Trace, l.serving[s.id] = s.ctx, l.traceFor(s.trace, b), s
	}
	l.mu.Unlock()
	for _, s := range all {
		if s.refusal != nil {
			s.request.Fail(s.refusal)
		} else {
			d.requests = append(d.requests, &s.request)
		}
	}
	l.deliver(d)
	return nil
}

func (l *Link) receiveControl(kind frameKind, id uint64) {
	l.mu.Lock()
	s := l.serving[id]
	l.mu.Unlock()
	switch {
	case s == nil:
	case kind == frameCancel:
		s.cancel()
	default:
		select {
		case <-s.credits:
		default:
		}
	}
}

// Send implements infer.Sink.
func (s *served) Send(response infer.Response) {
	defer response.Release()
	l := s.delivery.link
	if response.Final {
		defer s.end()
	} else {
		select {
		case s.credits <- struct{}{}:
		case <-s.ctx.Done():
			return
		}
	}

	buffer, _ := buffers.Get().(*[]byte)
	m := message{id: s.id, final: response.Final, tensors: response.Outputs, extras: responseExtras(&response)}
	if s.tellsVersion {
		m.extras = cmp.Or(m.extras, new(extras))
		m.extras.Version = s.request.Version
	}
	frame, err := l.appendMessage(beginFrame(*buffer, frameResponse), m)
	if err != nil {
		m.tensors, m.extras = nil, &extras{Error: toWire(err), Version: s.request.Version}
		frame, _ = l.appendMessage(frame, m) // only tensors can fail
	}
	frame = endFrame(frame, 0)
	s.delivery.send(frame, response.Final)
	recycle(buffer, frame)
}

func (s *served) end() {
	l := s.delivery.link
	l.mu.Lock()
	delete(l.serving, s.id)
	l.mu.Unlock()
	l.progress()
	s.cancel()
	tensor.ReleaseAll(s.inputs)
}

func (d *delivery) send(frame []byte, final bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.holding && final {
		d.held = append(d.held, frame...)
	} else {
		d.link.socket.send(frame, nil)
	}
}

// doneLeadsFrom is the size of batch from which done goes ahead of the responses, so that
// the server forms the next batch while it hands them out. A few callers would only wake twice.
const doneLeadsFrom = 8

// execute runs the requests as a batch, and then tells the other side that there is room.
// Final responses wait for that, unless they end streams.
func (d *delivery) execute(run func(*infer.Batch), streams bool) {
	buffer, _ := buffers.Get().(*[]byte)
	d.holding, d.held = !streams, appendComputed(*buffer, d.batch, nil) // filled in below
	doneLeads := len(d.requests) >= doneLeadsFrom
	if doneLeads {
		d.held = appendNumbers(d.held, frameDone, d.batch)
	}
	var b *infer.Batch
	if len(d.requests) > 0 {
		b = infer.NewBatch(d.requests)
		run(b)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	appendComputed(d.held[:0], d.batch, b)
	if !doneLeads {
		d.held = appendNumbers(d.held, frameDone, d.batch)
	}
	d.link.socket.send(d.held, nil)
	recycle(buffer, d.held)
	d.holding, d.held = false, nil
}
