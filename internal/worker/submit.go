package worker

import (
	"context"

	"neso/internal/infer"
)

// deliveryKey leads from the context of a request that a child serves to its delivery.
type deliveryKey struct{}

// servedAs returns a request that the other side sent as this side serves it, even
// after its final response. It returns nil for any other request, and for nil.
func servedAs(r *infer.Request) *served {
	if r == nil {
		return nil
	}
	if d, ok := r.Context.Value(deliveryKey{}).(*delivery); ok {
		for _, s := range d.all {
			if &s.request == r {
				return s
			}
		}
	}
	return nil
}

// TraceContext returns the W3C context, as a JSON object, of a request that a child serves.
// A request that is traced to a file has none.
func TraceContext(r *infer.Request) (text string, traced bool) {
	if s := servedAs(r); s != nil && s.trace != nil {
		return s.trace.Context, true
	}
	return "", false
}

// Submit is a child's infer.Invoker.Submit. It copies r's inputs before it returns. The
// call counts as made for parent, which is one of the child's requests, or nil if that is not known.
//
// As the engine does, it replaces Latest with the version that was chosen, ahead of the first
// response. The final response may come on the link's reader, which its sink must not hold up.
func (l *Link) Submit(r, parent *infer.Request) error {
	e := requestExtras(r)
	if e == nil {
		e = new(extras)
	}
	e.Model, e.Version, e.AsksVersion = r.Model, r.Version, r.Version == infer.Latest
	theirBatch := anyBatch
	if s := servedAs(parent); s != nil {
		theirBatch, e.Trace = s.delivery.batch, s.trace
	}
	// No done follows a call, so its batch is not listed.
	b := &batch{open: 1, wanted: 1, blocked: infer.BlockedInstance{Model: r.Model}}
	a := &asked{link: l, batch: b, request: r, deviceOutputs: e.DeviceOutputs, asksVersion: e.AsksVersion}
	l.mu.Lock()
	a.id = l.nextID()
	l.mu.Unlock()

	buffer, _ := buffers.Get().(*[]byte)
	frame := le.AppendUint32(le.AppendUint32(le.AppendUint64(beginFrame(*buffer, frameRequests), theirBatch), 0), 1)
	frame, err := l.appendMessage(frame, message{id: a.id, tensors: r.Inputs, outputs: r.Outputs, extras: e})
	defer recycle(buffer, frame)
	if err != nil {
		return err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended != nil {
		return errClosed
	}
	l.asked[a.id] = a
	a.unwatch = context.AfterFunc(r.Context, func() { a.giveUp(r.Context.Err()) })
	l.socket.send(endFrame(frame, 0), nil)
	return nil
}
