package trace

import (
	"bytes"
	"slices"
	"strings"
	"time"

	oteltrace "go.opentelemetry.io/otel/trace"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// maxTensorBytes bounds the tensors that one trace holds. Further ones go without their data.
const maxTensorBytes = 64 << 20

// A step implements infer.Step. Its request's own order guards it: Follow, Join,
// Respond and End never overlap, and Note overlaps only Respond.
type step struct {
	call             *Call
	id, parentID     uint64
	model, requestID string
	version          int64
	ensemble         bool
	cacheHit         bool
	top              bool // the client asked for it
	span             oteltrace.Span

	batch   batchRecord
	tensors []tensorRecord
	err     error

	received, queued, ended time.Time
	// compute has the start, the end of the inputs, the start of the outputs and the end.
	compute []stamp
	// activities are the model's own, in the order that it reported them.
	activities []stamp
}

type batchRecord struct {
	id             uint64
	rows, requests int
	links          []oteltrace.Link
}

type tensorRecord struct {
	activity string
	tensor.Tensor
}

func (s *step) Follow(r *infer.Request, ensemble bool) infer.Step {
	return s.call.follow(r, ensemble, s)
}

func (s *step) Context() string {
	if s.span == nil {
		return ""
	}
	return contextOf(s.span)
}

// Join links the batch's first traced request to the others, and each of them to it.
// Linking all to all would grow with the square of the batch.
func (s *step) Join(b *infer.Batch) {
	if s.ensemble {
		return
	}
	id := s.call.tracer.lastBatch.Add(1)
	s.batch = batchRecord{id: id, rows: b.Rows, requests: len(b.Requests)}
	for _, r := range b.Requests {
		other, ok := r.Step.(*step)
		if !ok || other == s {
			continue
		}
		other.batch = batchRecord{id: id, rows: b.Rows, requests: len(b.Requests)}
		if s.span != nil && s.span.SpanContext().IsSampled() && other.span.SpanContext().IsSampled() {
			s.batch.links = append(s.batch.links, oteltrace.Link{SpanContext: other.span.SpanContext()})
			other.batch.links = []oteltrace.Link{{SpanContext: s.span.SpanContext()}}
		}
	}
}

func (s *step) Respond(outputs []tensor.Tensor) {
	s.addTensors("TENSOR_BACKEND_OUTPUT", outputs)
}

func (s *step) addTensors(activity string, tensors []tensor.Tensor) {
	c := s.call
	if c.sampler.settings.Level&Tensors == 0 || c.tracer.files == nil {
		return
	}
	for i := range tensors {
		t := &tensors[i]
		kept := tensor.Tensor{Name: strings.Clone(t.Name), Type: t.Type, Shape: slices.Clone(t.Shape)}
		c.mu.Lock()
		fits := !t.OnDevice() && c.size+len(t.Data) <= maxTensorBytes
		if fits {
			c.size += len(t.Data)
		}
		c.mu.Unlock()
		if fits {
			kept.Data = bytes.Clone(t.Data)
		}
		s.tensors = append(s.tensors, tensorRecord{activity, kept})
	}
}

func (s *step) End(r *infer.Request, err error) {
	s.ended, s.err, s.cacheHit = time.Now(), err, r.Cache.Outcome == infer.CacheHit
	s.queued = latest(s.received, r.Queued)
	if b := r.Batch; b != nil && !s.ensemble {
		// All the time is the model's, unless its backend says otherwise.
		start := latest(s.queued, b.Start)
		inputEnd, outputStart := latest(start, b.ComputeStart), s.ended
		if !b.ComputeEnd.IsZero() {
			outputStart = latest(inputEnd, b.ComputeEnd)
		}
		s.compute = []stamp{{"COMPUTE_START", start}, {"COMPUTE_INPUT_END", inputEnd}, {"COMPUTE_OUTPUT_START", outputStart}, {"COMPUTE_END", s.ended}}
	}
	if s.span != nil {
		s.call.tracer.spans.endStep(s)
	}
	s.call.endStep(s)
}

// stamps are those outside the compute.
func (s *step) stamps() []stamp {
	return []stamp{{"REQUEST_START", s.received}, {"QUEUE_START", s.queued}, {"REQUEST_END", s.ended}}
}
