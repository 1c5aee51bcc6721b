package batcher

import (
	"sync"

	"neso/internal/infer"
)

// An Order passes responses on in the order in which their requests left the
// queue. Requests that fail in the queue never take a place, so they are answered
// at once and hold nobody up.
type Order struct {
	mu         sync.Mutex // never held while a sink runs
	head, tail *Ticket    // tail is stale while head is nil
	delivering bool       // some goroutine is passing responses on
	delivered  sync.Cond  // signals that delivering has become false
}

// A Ticket is one request's place in the order.
type Ticket struct {
	order *Order
	sink  infer.Sink
	next  *Ticket
	held  []infer.Response
	// early is what a stream has sent before its turn. Making it wait could stop the
	// thread that the earlier request needs, so past maxEarly it fails instead.
	early int
}

const (
	maxEarly = 64 << 20
	// responseOverhead is counted for each response, besides its tensors.
	responseOverhead = 1 << 10
)

var errTooEarly = infer.Errorf(infer.Unavailable,
	"the model streamed over 64 MiB for this request while an earlier one was unanswered; remove preserve_ordering, or read that one sooner")

// admit reports whether to keep a response, which it may replace.
func (t *Ticket) admit(response *infer.Response) bool {
	if t.early <= maxEarly && !response.Final && t.order.head != t {
		t.early += responseOverhead
		for i := range response.Outputs {
			t.early += len(response.Outputs[i].Data)
		}
	}
	if t.early <= maxEarly {
		return true
	}
	response.Release()
	*response = infer.Response{Err: errTooEarly, Final: response.Final}
	return response.Final
}

// NewOrder returns an order that nobody has joined.
func NewOrder() *Order {
	o := &Order{}
	o.delivered.L = &o.mu
	return o
}

// Join takes the next place, for a request whose responses go to sink.
func (o *Order) Join(sink infer.Sink) *Ticket {
	t := &Ticket{order: o, sink: sink}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.head == nil {
		o.head = t
	} else {
		o.tail.next = t
	}
	o.tail = t
	return t
}

// Send never waits for another request to be answered.
func (t *Ticket) Send(response infer.Response) {
	o := t.order
	o.mu.Lock()
	// Once a stream's turn has come, it goes no faster than its own reader.
	for !response.Final && o.head == t && o.delivering {
		o.delivered.Wait()
	}
	if !t.admit(&response) {
		o.mu.Unlock()
		return
	}
	t.held = append(t.held, response)
	start := o.head == t && !o.delivering
	if start {
		o.delivering = true
	}
	o.mu.Unlock()
	if start {
		o.deliver(!response.Final)
	}
}

// deliver passes on every response whose turn has come. A sink may block on one
// that is not final, so unless mayBlock is set those go to another goroutine,
// which also carries on if a sink panics.
func (o *Order) deliver(mayBlock bool) {
	finished := false
	defer func() {
		if !finished {
			go o.deliver(true)
		}
	}()
	for {
		o.mu.Lock()
		t := o.head
		if t == nil || len(t.held) == 0 {
			o.delivering, finished = false, true
			o.delivered.Broadcast()
			o.mu.Unlock()
			return
		}
		response := t.held[0]
		if !response.Final && !mayBlock {
			o.mu.Unlock()
			return
		}
		t.held[0], t.held = infer.Response{}, t.held[1:]
		if response.Final {
			o.head, t.next = t.next, nil
		}
		o.mu.Unlock()
		t.sink.Send(response)
	}
}
