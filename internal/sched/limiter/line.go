package limiter

import "slices"

// Everything in this file needs the limiter's lock.

// A clock is the pass that a group of rivals has reached. One that has been idle
// starts from there, and so saves up no turns.
type clock = uint64

// A seat is one instance.
type seat struct {
	model  *Model
	claims []claim
	// pass is its place in the line, and rises by stride with each execution.
	pass, stride uint64
	holding      *execution

	waiting bool
	mayRun  bool   // as of the last walk
	retry   func() // nil once it has been called
}

// advanceClocks brings the clocks of all of s's rivals to the latest of them, and to
// at least pass. Otherwise s, in two pools, would wait for one to catch up with the other.
func (s *seat) advanceClocks(pass uint64) clock {
	now := max(pass, s.model.clock)
	for _, c := range s.claims {
		now = max(now, c.clock)
	}
	s.model.clock = now
	for _, c := range s.claims {
		c.clock = now
	}
	return now
}

func (s *seat) giveBack() {
	e := s.holding
	if e == nil {
		return
	}
	for _, c := range s.claims {
		if c.held -= c.count; e.calls > 0 {
			c.lent -= c.count
		}
	}
	s.holding = nil
}

func (l *Limiter) join(s *seat) {
	if s.waiting {
		return
	}
	s.waiting, s.pass = true, max(s.pass, s.advanceClocks(0))
	at := len(l.line)
	for at > 0 && l.line[at-1].pass > s.pass {
		at--
	}
	l.line = slices.Insert(l.line, at, s)
}

func (l *Limiter) leave(s *seat) {
	if s.waiting {
		at := slices.Index(l.line, s)
		s.waiting, l.line = false, slices.Delete(l.line, at, at+1)
	}
}

// walk works out which waiters may run: those that fit beside the executions and
// everyone ahead of them.
//
// A model that another has called must not wait for its caller. So it may use what
// callers hold, and pass the stalled: those that cannot run before some call has ended.
func (l *Limiter) walk() {
	for _, s := range l.line {
		for _, c := range s.claims {
			c.promised, c.promisedToStalled = 0, 0
		}
	}
	for _, s := range l.line {
		called, stalled := s.model.calls > 0, false
		s.mayRun = true
		for _, c := range s.claims {
			free, tied := c.size-c.held-c.promised, c.lent+c.promisedToStalled
			if called {
				free += tied
			} else if c.count > c.size-tied {
				stalled = true
			}
			s.mayRun = s.mayRun && c.count <= free
		}
		for _, c := range s.claims {
			if c.promised += c.count; stalled {
				c.promisedToStalled += c.count
			}
		}
	}
}

// summon tells the waiters that may run, except those that are about to ask anyway.
func (l *Limiter) summon(asking *Model) {
	l.walk()
	for _, s := range l.line {
		if s.mayRun && s.retry != nil && s.model != asking {
			go s.retry()
			s.retry = nil
		}
	}
}
