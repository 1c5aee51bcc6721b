package padding

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"neso/internal/config"
	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched"
)

// Wrap returns instances that pad their batches, or the same ones if cfg asks for no padding.
func Wrap(cfg *pb.ModelConfig, instances []sched.Executor) []sched.Executor {
	lengths := NewLengths(cfg)
	if lengths == nil {
		return instances
	}
	seen := newEvidence(lengths)
	wrapped := make([]sched.Executor, len(instances))
	for i, instance := range instances {
		wrapped[i] = &executor{Lengths: lengths, evidence: seen, model: infer.Quote(cfg.GetName()), instance: instance}
	}
	return wrapped
}

type executor struct {
	*Lengths
	*evidence
	model    string // quoted, for messages
	instance sched.Executor
}

// Execute implements sched.Executor, for a batch whose requests are all in one bucket or all in none.
func (e *executor) Execute(b *infer.Batch) {
	var longest int64
	for _, r := range b.Requests {
		longest = max(longest, e.of(r))
	}
	if longest == 0 {
		e.instance.Execute(b)
		return
	}
	if slices.ContainsFunc(b.Requests, func(r *infer.Request) bool { return e.of(r) < longest && !e.allowsTrimming(r) }) {
		byLength := map[int64][]*infer.Request{}
		for _, r := range b.Requests {
			byLength[e.of(r)] = append(byLength[e.of(r)], r)
		}
		e.runUnpadded(b, byLength)
		return
	}
	// The longest may be more than the model can take, which is no fault of the others.
	e.runUnpadded(b, e.run(b, longest))
}

// runUnpadded gives some of b's requests an execution for each length. Each is a batch
// of its own, since a batch's times are final once one of its requests is answered.
func (e *executor) runUnpadded(b *infer.Batch, byLength map[int64][]*infer.Request) {
	for _, length := range slices.Sorted(maps.Keys(byLength)) {
		part := infer.NewBatch(byLength[length])
		part.Lender = b.Lender
		e.run(part, length)
	}
}

// run executes b at one length. It returns, by their own lengths and unanswered, the
// requests that were padded and had failed by the time that the instance returned.
func (e *executor) run(b *infer.Batch, length int64) map[int64][]*infer.Request {
	a := &attempt{executor: e, length: length}
	standIns := make([]*infer.Request, 0, len(b.Requests))
	for _, r := range b.Requests {
		if s, err := a.standInFor(r, b); err != nil {
			r.Fail(err)
		} else {
			standIns = append(standIns, &s.request)
		}
	}
	if b.Requests = standIns; len(standIns) > 0 {
		e.instance.Execute(b)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.returned = true
	return a.failed
}

// An attempt is one execution, at one length.
type attempt struct {
	*executor
	length int64

	mu       sync.Mutex
	returned bool // the instance may have another batch, so nothing can run again
	failed   map[int64][]*infer.Request
}

// keep takes a failed request to run again, unless it is too late for that.
func (a *attempt) keep(s *standIn) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.returned {
		return false
	}
	if a.failed == nil {
		a.failed = map[int64][]*infer.Request{}
	}
	a.failed[s.length] = append(a.failed[s.length], s.original)
	return true
}

// A standIn is the padded copy of a request, and its sink. The original stays as it was
// sent, for the cache, traces and its caller.
type standIn struct {
	request   infer.Request
	original  *infer.Request
	length    int64 // the original's
	attempt   *attempt
	responded bool
}

func (a *attempt) standInFor(r *infer.Request, b *infer.Batch) (*standIn, error) {
	s := &standIn{request: *r, original: r, length: a.of(r), attempt: a}
	s.request.Sink, s.request.Batch = s, b
	if s.length == a.length {
		return s, nil
	}
	s.request.Inputs = slices.Clone(r.Inputs)
	for i, input := range r.Inputs {
		spec, ok := a.spec.Inputs[input.Name]
		if !ok {
			continue
		}
		if input.OnDevice() {
			var err error
			if input, err = gpu.CopyTo(nil, &input); err != nil {
				return nil, fmt.Errorf("model %s: padding input %s: %w", a.model, infer.Quote(r.Inputs[i].Name), err)
			}
		}
		s.request.Inputs[i] = resize(&input, spec.Axis, a.length, spec.Fill)
	}
	s.request.Outputs = slices.Clone(r.Outputs)
	for i, output := range r.Outputs {
		if _, trimmed := a.spec.Outputs[output.Name]; trimmed {
			s.request.Outputs[i].OnDevice = false
		}
	}
	return s, nil
}

// Send implements infer.Sink.
func (s *standIn) Send(response infer.Response) {
	if response.Err == nil {
		response.Err = s.trimOutputs(&response)
	} else if response.Final && !s.responded && s.length < s.attempt.length && s.original.Context.Err() == nil && s.attempt.keep(s) {
		response.Release()
		return
	}
	if response.Err != nil {
		response.Release()
		response.Outputs = nil
	}
	s.responded = true
	s.original.Sink.Send(response)
}

// trimOutputs checks even those of a request that was not padded, so that a -1 which is
// not the length shows at the first request, and not only under load.
func (s *standIn) trimOutputs(response *infer.Response) error {
	a := s.attempt
	for i := range response.Outputs {
		output := &response.Outputs[i]
		spec, ok := a.spec.Outputs[output.Name]
		switch {
		case !ok:
		case spec.Axis >= len(output.Shape) || output.Shape[spec.Axis] != a.length:
			return infer.Errorf(infer.Internal,
				"model %s: output %s has shape %v for a length of %d, but %s takes the -1 in its dims for the length; write the real size there, or remove that parameter",
				a.model, infer.Quote(output.Name), output.Shape, a.length, config.LengthBuckets)
		case s.length < a.length:
			trim(output, spec.Axis, s.length)
		default:
			a.matched(output.Name, a.length)
		}
	}
	return nil
}
