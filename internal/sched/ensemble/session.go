package ensemble

import (
	"strings"
	"sync"
	"time"

	"neso/internal/infer"
)

// sessions keeps a sequence on this version of the ensemble for as long as a member
// may have its state. Another version might lead it to other members.
type sessions struct {
	hold    func() (release func())
	maxIdle time.Duration

	mu   sync.Mutex
	open map[any]*session
}

type session struct {
	id       any
	release  func()
	requests int
	reached  bool        // a stateful member has been called
	expiry   *time.Timer // nil while there are requests
}

// enter counts a request in its session, and returns that unless it has none or ends it.
func (ss *sessions) enter(sequence infer.Sequence) *session {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := ss.open[sequence.ID]
	switch {
	case sequence.End:
		ss.forget(s) // the request itself holds the version from here
		return nil
	case s == nil && !sequence.Start:
		return nil
	case s == nil:
		s = &session{id: ownID(sequence.ID), release: ss.hold()}
		ss.open[s.id] = s
	}
	s.requests++
	s.stopExpiry()
	return s
}

// leave follows enter when the request's steps are done. One that was cancelled after
// it reached a stateful member has ended the sequence there.
func (ss *sessions) leave(s *session, reached, cancelled bool) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s.reached = s.reached || reached
	s.requests--
	switch {
	case ss.open[s.id] != s, s.requests > 0:
	case cancelled, !s.reached:
		ss.forget(s)
	default:
		ss.expireLater(s)
	}
}

// expireLater needs the lock.
func (ss *sessions) expireLater(s *session) {
	var expiry *time.Timer
	expiry = time.AfterFunc(ss.maxIdle, func() {
		ss.mu.Lock()
		defer ss.mu.Unlock()
		if s.expiry == expiry { // or a request got in first
			ss.forget(s)
		}
	})
	s.expiry = expiry
}

func (ss *sessions) has(id any) bool {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	return ss.open[id] != nil
}

func (ss *sessions) end(id any) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.forget(ss.open[id])
}

// forget takes an open session or nil, and needs the lock.
func (ss *sessions) forget(s *session) {
	if s != nil {
		delete(ss.open, s.id)
		s.stopExpiry()
		s.release()
	}
}

func (s *session) stopExpiry() {
	if s.expiry != nil {
		s.expiry.Stop()
		s.expiry = nil
	}
}

// ownID returns a sequence's id in a form that may outlast its request.
func ownID(id any) any {
	if text, ok := id.(string); ok {
		return strings.Clone(text)
	}
	return id
}
