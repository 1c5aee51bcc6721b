package ensemble

import (
	"fmt"
	"math"
	"sync"

	"neso/internal/infer"
)

// lanes lines up the frames of each sequence at every step, so that none overtakes
// another on its way to a member that has state. They may be at different steps at once.
type lanes struct {
	mu   sync.Mutex
	open map[laneKey]*lane
}

type laneKey struct {
	stage *stage
	id    any
}

type lane struct {
	key    laneKey
	frames int
	latest []turn // by node
}

func (ls *lanes) join(f *frame, id any) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.open[laneKey{f.stage, id}]
	if l == nil {
		if ls.open == nil {
			ls.open = map[laneKey]*lane{}
		}
		l = &lane{key: laneKey{f.stage, ownID(id)}, latest: make([]turn, len(f.nodes))}
		ls.open[l.key] = l
	}
	f.lane = l
	l.frames++
	for i := range l.latest {
		l.latest[i] = l.latest[i].following()
		f.nodes[i].turn = l.latest[i]
	}
}

func (ls *lanes) leave(l *lane) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l.frames--; l.frames == 0 {
		delete(ls.open, l.key)
	}
}

func (ls *lanes) has(s *stage, id any) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.open[laneKey{s, id}] != nil
}

const (
	sequenceID    = "sequence_id"
	sequenceStart = "sequence_start"
	sequenceEnd   = "sequence_end"
)

// sequenceAfter returns the sequence that a member's response chooses for the later
// steps, or else inherited. The id defaults to the call's, and the flags to false.
func sequenceAfter(inherited, call *infer.Sequence, parameters infer.Parameters) (*infer.Sequence, error) {
	var chosen *infer.Request
	for _, p := range parameters {
		if p.Key != sequenceID && p.Key != sequenceStart && p.Key != sequenceEnd {
			continue
		}
		if chosen == nil {
			chosen = &infer.Request{Sequence: infer.Sequence{ID: call.ID}}
		}
		if err := chosen.SetParameter(p.Key, p.Value); err != nil {
			return nil, fmt.Errorf("in its response, %w", err)
		}
	}
	// A nested ensemble that only repeats the call's sequence has chosen nothing.
	if chosen == nil || chosen.Sequence == *call {
		return inherited, nil
	}
	return &chosen.Sequence, nil
}

// parametersOf reports a member's choice, or else the request's own sequence, to the
// caller, which may be an ensemble too. As in Triton, no sequence is the id 0, and a
// number is signed if it can be.
func parametersOf(chosen *infer.Sequence) infer.Parameters {
	id := ownID(chosen.ID)
	if number, isNumber := id.(uint64); id == nil || isNumber && number <= math.MaxInt64 {
		id = int64(number)
	}
	return infer.Parameters{{Key: sequenceID, Value: id}, {Key: sequenceStart, Value: chosen.Start}, {Key: sequenceEnd, Value: chosen.End}}
}
