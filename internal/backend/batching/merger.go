// Package batching does for tensor backends what their frameworks do not: it
// merges a batch's requests into one set of inputs, and gives each caller its
// own share of the outputs.
package batching

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"time"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// Run executes merged inputs and returns exactly the named outputs, in that
// order. ctx ends once every request in the run is cancelled.
//
// The inputs are aligned, and on a card if any request had its rows there. They
// and the names are lent for the call, so the outputs must share no bytes with
// them. The outputs' bytes and shapes pass to the caller, but not the slice that
// lists them. With an error there are none.
type Run func(ctx context.Context, inputs []tensor.Tensor, outputs []string) ([]tensor.Tensor, error)

// A Merger executes the batches of one instance, one at a time.
type Merger struct {
	model   string // quoted, for messages
	cfg     *pb.ModelConfig
	batched bool // tensors have a batch dimension
	// keepsState marks a sequence model that has no implicit state, and so keeps its own.
	keepsState bool
	outputs    []outputSpec
	run        Run

	// Reused from one batch to the next.
	members     []member
	running     []member // those of the present run
	inputs      []tensor.Tensor
	wanted      []*outputSpec
	wantedNames []string
	scratch     scratch
}

// A member is a request of the current batch, and the response it will get.
type member struct {
	request *infer.Request
	outputs []tensor.Tensor
	err     error
}

// NewMerger returns a Merger for a complete and valid configuration.
func NewMerger(cfg *pb.ModelConfig, run Run) *Merger {
	return &Merger{
		model:      infer.Quote(cfg.GetName()),
		cfg:        cfg,
		batched:    cfg.GetMaxBatchSize() > 0,
		keepsState: cfg.GetSequenceBatching() != nil && len(cfg.GetSequenceBatching().GetState()) == 0,
		outputs:    outputSpecs(cfg),
		run:        run,
	}
}

// Execute merges, runs and splits b, and answers every request before it returns.
func (m *Merger) Execute(b *infer.Batch) {
	defer m.reset()
	for _, r := range b.Requests {
		m.members = append(m.members, member{request: r})
	}
	switch {
	case m.batched && m.keepsState:
		// Leaving a request out would move the others' rows, and a retry could
		// apply a step twice.
		if err := m.attempt(b, m.members); err != nil {
			for i := range m.members {
				m.members[i].err = err
			}
		}
	case m.batched:
		m.resolve(b, m.members)
	default:
		for i := range m.members {
			m.resolve(b, m.members[i:i+1])
		}
	}
	// Only now are the batch's times final, and the first sink may read them.
	for i, done := range m.members {
		m.members[i] = member{}
		if done.err != nil {
			tensor.ReleaseAll(done.outputs)
			done.request.Fail(done.err)
		} else {
			done.request.Answer(done.outputs)
		}
	}
}

// reset forgets the batch. Outputs are left only if a sink panicked.
func (m *Merger) reset() {
	for i := range m.members {
		tensor.ReleaseAll(m.members[i].outputs)
	}
	clear(m.members)
	m.members = m.members[:0]
}

// resolve gives each member its outputs or an error. A run that fails is tried
// again in halves, so that an error reaches only the requests that fail alone.
func (m *Merger) resolve(b *infer.Batch, group []member) {
	if group = m.dropCancelled(group); len(group) == 0 {
		return
	}
	err := m.attempt(b, group)
	if err == nil {
		return
	}
	if half := len(group) / 2; half > 0 {
		m.resolve(b, group[:half])
		m.resolve(b, group[half:])
	} else if len(m.dropCancelled(group)) > 0 {
		group[0].err = err
	}
}

// dropCancelled moves the cancelled members to the end of group, with their
// errors, and returns the others in their order.
func (m *Merger) dropCancelled(group []member) []member {
	live := 0
	for i := range group {
		if err := group[i].request.Context.Err(); err != nil {
			group[i].err = fmt.Errorf("model %s: the caller gave up before the request finished: %w", m.model, err)
			continue
		}
		group[live], group[i] = group[i], group[live]
		live++
	}
	return group[:live]
}

// attempt runs group as one. If it returns an error, it has changed no member.
func (m *Merger) attempt(b *infer.Batch, group []member) error {
	defer func() {
		clear(m.inputs)
		m.inputs = m.inputs[:0]
		m.scratch.release()
	}()
	if err := m.gather(group); err != nil {
		return err
	}
	m.running = group
	m.chooseOutputs(group)

	ctx := group[0].request.Context
	if len(group) > 1 {
		watch := watchAll(group)
		defer watch.close()
		ctx = watch.ctx
	}
	if b.ComputeStart.IsZero() {
		b.ComputeStart = time.Now()
	}
	outputs, err := m.runSafely(ctx)
	b.ComputeEnd = time.Now()
	if err != nil {
		return err
	}
	defer tensor.ReleaseAll(outputs)
	if len(outputs) != len(m.wanted) {
		return fmt.Errorf("model %s: the backend returned %d outputs when asked for %d", m.model, len(outputs), len(m.wanted))
	}
	m.split(group, outputs)
	return nil
}

func (m *Merger) chooseOutputs(group []member) {
	m.wanted, m.wantedNames = m.wanted[:0], m.wantedNames[:0]
	for i := range m.outputs {
		spec := &m.outputs[i]
		if slices.ContainsFunc(group, func(mb member) bool { return mb.request.Wants(spec.name) }) {
			m.wanted, m.wantedNames = append(m.wanted, spec), append(m.wantedNames, spec.name)
		}
	}
}

// runSafely makes a panic an error, since one caller's data may have caused it.
func (m *Merger) runSafely(ctx context.Context) (outputs []tensor.Tensor, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("model %s: the backend panicked: %s; the server's log has the stack", m.model, infer.Quote(fmt.Sprint(cause)))
			slog.Error("backend panicked", "error", err, "stack", string(debug.Stack()))
		}
	}()
	return m.run(ctx, m.inputs, m.wantedNames)
}
