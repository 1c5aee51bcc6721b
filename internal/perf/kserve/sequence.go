package kserve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/perf"
)

const (
	idKey, startKey, endKey = "sequence_id", "sequence_start", "sequence_end"

	usualSequenceLength = 20
	// endTimeout bounds the request that ends a sequence early.
	endTimeout = 5 * time.Second
)

// sequences hands out the sequences of one target, no two open ones with the same id.
type sequences struct {
	streams     [][]*message
	length      int     // 0 for that of each stream
	variation   float64 // a fraction of length
	first, last uint64
	textIDs     bool

	mu      sync.Mutex
	random  *rand.Rand
	started int
	nextID  uint64
	open    map[uint64]bool
}

func newSequences(model *Model, streams [][]*message, generated bool, options TargetOptions) (*sequences, error) {
	s := &sequences{
		streams: streams, length: options.SequenceLength, variation: options.SequenceLengthVariation / 100,
		first: options.FirstSequenceID, last: options.LastSequenceID, nextID: options.FirstSequenceID,
		textIDs: model.TakesTextIDs(), random: rand.New(rand.NewPCG(0, 0)), open: map[uint64]bool{},
	}
	if s.length < 0 || s.length > math.MaxInt32 || !(s.variation >= 0 && s.variation <= 1) {
		return nil, errors.New("--sequence-length must be from 1 to 2147483647, and --sequence-length-variation from 0 to 100")
	}
	if generated {
		s.length = cmp.Or(s.length, usualSequenceLength)
	}
	// By default ids fit the narrowest type in which a model can take them.
	if s.last == 0 && s.first > math.MaxInt32 {
		s.last = math.MaxInt64
	}
	s.last = cmp.Or(s.last, math.MaxInt32)
	if s.first == 0 {
		s.first, s.nextID = 1, 1+rand.Uint64N(s.last)
	}
	if s.first > s.last {
		return nil, errors.New("--sequence-id-range has no ids; its end must be above its start")
	}
	return s, nil
}

// TakesTextIDs reports whether a sequence's id must be a string.
func (m *Model) TakesTextIDs() bool { return m.any(takesTextIDs) }

func takesTextIDs(config *pb.ModelConfig) bool {
	for _, input := range config.GetSequenceBatching().GetControlInput() {
		for _, control := range input.GetControl() {
			if control.GetKind() == pb.ModelSequenceBatching_Control_CONTROL_SEQUENCE_CORRID && control.GetDataType() == pb.DataType_TYPE_STRING {
				return true
			}
		}
	}
	return false
}

func (s *sequences) String() string {
	switch {
	case s.length == 0:
		return "sequences from the input data"
	case s.variation > 0:
		return fmt.Sprintf("sequences of about %d steps", s.length)
	default:
		return fmt.Sprintf("sequences of %d steps", s.length)
	}
}

// A sequence is one caller's run through a stream.
type sequence struct {
	id           uint64
	wireID       any
	steps        []*message // repeated if there are fewer than length
	sent, length int
}

func (s *sequences) start() (sequence, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if uint64(len(s.open)) > s.last-s.first {
		return sequence{}, fmt.Errorf("all %d ids of --sequence-id-range are in use; widen it to at least the concurrency", len(s.open))
	}
	q := sequence{id: s.takeID(), steps: s.streams[s.started%len(s.streams)]}
	s.started++
	q.length = len(q.steps)
	if s.length > 0 {
		q.length = max(1, int(math.Round(float64(s.length)*(1+s.variation*(2*s.random.Float64()-1)))))
	}
	switch {
	case s.textIDs:
		q.wireID = strconv.FormatUint(q.id, 10)
	case q.id <= math.MaxInt64:
		q.wireID = int64(q.id) // Triton's gRPC takes no other number
	default:
		q.wireID = q.id
	}
	return q, nil
}

func (s *sequences) takeID() uint64 {
	for {
		id := s.nextID
		if s.nextID++; id == s.last {
			s.nextID = s.first
		}
		if !s.open[id] {
			s.open[id] = true
			return id
		}
	}
}

func (s *sequences) finish(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, id)
}

// A sequenceCaller sends one sequence after another, a step a call.
type sequenceCaller struct {
	line       line
	sequences  *sequences
	current    sequence // its id is 0 if none is open
	parameters [3]infer.Parameter
}

func (c *sequenceCaller) Call(ctx context.Context) perf.Outcome {
	if err := ctx.Err(); err != nil {
		return perf.Outcome{Err: err}
	}
	if c.current.id == 0 {
		var err error
		if c.current, err = c.sequences.start(); err != nil {
			return perf.Outcome{Err: err}
		}
	}
	last := c.current.sent+1 >= c.current.length
	outcome := c.step(ctx, last)
	switch {
	case outcome.Err != nil && ctx.Err() != nil: // the step may not have arrived, so Close ends the sequence
	case last:
		c.forget()
	case outcome.Err != nil:
		// Its state is in doubt, but it may still hold a slot.
		c.end(ctx)
	}
	return outcome
}

func (c *sequenceCaller) step(ctx context.Context, last bool) perf.Outcome {
	q := &c.current
	c.parameters = [3]infer.Parameter{{Key: idKey, Value: q.wireID}, {Key: startKey, Value: q.sent == 0}, {Key: endKey, Value: last}}
	m := q.steps[q.sent%len(q.steps)]
	q.sent++
	outcome := c.line.send(ctx, m, c.parameters[:])
	outcome.Rows = m.rows
	return outcome
}

// end frees the sequence's slot for others. If that fails, the server has dropped
// the sequence already or will when it has been idle, so there is nothing to report.
func (c *sequenceCaller) end(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, endTimeout)
	defer cancel()
	c.step(ctx, true)
	c.forget()
}

func (c *sequenceCaller) forget() {
	c.sequences.finish(c.current.id)
	c.current = sequence{}
}

func (c *sequenceCaller) Close() error {
	if c.current.id != 0 {
		c.end(context.Background())
	}
	c.line.close()
	return nil
}
