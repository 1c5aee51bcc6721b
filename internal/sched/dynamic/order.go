package dynamic

import (
	"sync"

	"neso/internal/infer"
)

// A sequencer passes responses on in the order in which their requests left the
// queue. That is arrival order, because preserve_ordering rules out priorities
// and demotion. Requests that fail in the queue never take a place, so they are
// answered at once and hold nobody up.
type sequencer struct {
	mu         sync.Mutex // never held while a sink runs
	head, tail *ticket    // tail is stale while head is nil
	delivering bool       // some goroutine is passing responses on
	delivered  sync.Cond  // signals that delivering has become false
}

// A ticket is one request's place in the order.
type ticket struct {
	sequencer *sequencer
	entry     *entry
	next      *ticket
	held      []infer.Response
}

func newSequencer() *sequencer {
	s := &sequencer{}
	s.delivered.L = &s.mu
	return s
}

func (s *sequencer) join(e *entry) *ticket {
	t := &ticket{sequencer: s, entry: e}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.head == nil {
		s.head = t
	} else {
		s.tail.next = t
	}
	s.tail = t
	return t
}

// send never waits for another request to be answered.
func (t *ticket) send(response infer.Response) {
	s := t.sequencer
	s.mu.Lock()
	// Once a stream's turn has come, it goes no faster than its own reader.
	for !response.Final && s.head == t && s.delivering {
		s.delivered.Wait()
	}
	t.held = append(t.held, response)
	start := s.head == t && !s.delivering
	if start {
		s.delivering = true
	}
	s.mu.Unlock()
	if start {
		s.deliver(!response.Final)
	}
}

// deliver passes on every response whose turn has come. A sink may block on one
// that is not final, so unless mayBlock is set those go to another goroutine,
// which also carries on if a sink panics.
func (s *sequencer) deliver(mayBlock bool) {
	finished := false
	defer func() {
		if !finished {
			go s.deliver(true)
		}
	}()
	for {
		s.mu.Lock()
		t := s.head
		if t == nil || len(t.held) == 0 {
			s.delivering, finished = false, true
			s.delivered.Broadcast()
			s.mu.Unlock()
			return
		}
		response := t.held[0]
		if !response.Final && !mayBlock {
			s.mu.Unlock()
			return
		}
		t.held[0], t.held = infer.Response{}, t.held[1:]
		if response.Final {
			s.head, t.next = t.next, nil
		}
		s.mu.Unlock()
		t.entry.forward(response)
	}
}
