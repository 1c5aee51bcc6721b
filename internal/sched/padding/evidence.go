package padding

import (
	"sync"

	"neso/internal/infer"
)

// An evidence records which outputs have been seen to follow the length. One answer cannot
// show that: 8 scores for a text of 8 tokens look like a score for each, and trimming
// them would drop some in silence. A version's instances share it.
type evidence struct {
	mu sync.Mutex
	// doubted has the outputs that have not yet matched two lengths, each with the one it has matched, or 0.
	doubted map[string]int64
}

func newEvidence(l *Lengths) *evidence {
	e := &evidence{doubted: map[string]int64{}}
	for name := range l.spec.Outputs {
		e.doubted[name] = 0
	}
	return e
}

// matched notes that an output was as long as the inputs.
func (e *evidence) matched(output string, length int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch first, doubted := e.doubted[output]; {
	case !doubted:
	case first == 0:
		e.doubted[output] = length
	case first != length:
		delete(e.doubted, output)
	}
}

// allowsTrimming reports whether every output that r wants is known to follow the length.
func (e *evidence) allowsTrimming(r *infer.Request) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	for output := range e.doubted {
		if r.Wants(output) {
			return false
		}
	}
	return true
}
