package worker

import "neso/internal/infer"

// A wireTrace goes out with a traced request, and comes back with the calls that are made for it.
type wireTrace struct {
	// Request is the message's id.
	Request uint64 `json:"request"`
	Context string `json:"context,omitempty"`
}

// withTrace adds r's trace, if it has one, to the extras of the message with that id.
func withTrace(e *extras, r *infer.Request, id uint64) *extras {
	if r.Step == nil {
		return e
	}
	if e == nil {
		e = new(extras)
	}
	e.Trace = &wireTrace{Request: id, Context: r.Step.Context()}
	return e
}

// traceFor returns what a call that was made for b is part of: the open request that it
// names, or else b's only one. b may be nil. It needs the link's lock.
func (l *Link) traceFor(named *wireTrace, b *batch) infer.Trace {
	if named != nil {
		if a := l.asked[named.Request]; a != nil && a.step != nil {
			return a.step
		}
	} else if b != nil && b.onlyStep != nil {
		return b.onlyStep
	}
	return nil
}
