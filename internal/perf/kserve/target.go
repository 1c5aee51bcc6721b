package kserve

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc/mem"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/perf"
	"neso/internal/perf/inputs"
)

// A message is a request that was encoded once. Every line shares it, so none may change it.
type message struct {
	rows    int
	wire    []byte          // HTTP: the whole request
	body    *httpBody       // HTTP: its parts, if each call adds parameters
	buffers mem.BufferSlice // gRPC
}

// A line carries one caller's requests, and reads only as much of each answer as says how it went.
type line interface {
	// send adds the parameters of a sequence's step, if any, and does not keep them.
	send(ctx context.Context, m *message, step infer.Parameters) perf.Outcome
	close()
}

type callMode uint8

const (
	unary     callMode = iota
	streamed           // on a stream, with one response
	decoupled          // on a stream, with any number
)

// TargetOptions say how to call a model.
type TargetOptions struct {
	// Streaming sends on gRPC streams, as is done anyway for a decoupled model.
	Streaming bool
	// SequenceLength is the mean number of steps in a sequence. With 0, a sequence
	// is one of the user's streams, or 20 steps of generated data.
	SequenceLength int
	// SequenceLengthVariation is how far a length may be from the mean, in percent.
	SequenceLengthVariation float64
	// FirstSequenceID and LastSequenceID bound the ids, inclusively. Without a first
	// they start at random, so that two clients of one server do not collide.
	FirstSequenceID, LastSequenceID uint64
	Parameters                      infer.Parameters
	Outputs                         []string // empty for all
}

// A Target is a model and its encoded requests. It is a perf.Target.
type Target struct {
	client    *Client
	model     *Model
	mode      callMode
	messages  []*message
	sequences *sequences // nil for a model without state
	calls     atomic.Uint64
	tensors   string // how they travel, if that needs saying
	notes     []string
}

// Target encodes requests for a model.
func (c *Client) Target(ctx context.Context, model *Model, set *inputs.Set, options TargetOptions) (*Target, error) {
	t := &Target{client: c, model: model}
	if err := t.prepare(ctx, set, options); err != nil {
		return nil, fmt.Errorf("model %s: %w", infer.Quote(model.Name), err)
	}
	return t, nil
}

func (t *Target) prepare(ctx context.Context, set *inputs.Set, options TargetOptions) error {
	if err := t.check(options); err != nil {
		return err
	}
	request := Request{Model: t.model.Name, Version: t.model.Version, Parameters: options.Parameters}
	for _, name := range options.Outputs {
		request.Outputs = append(request.Outputs, infer.RequestedOutput{Name: name})
	}
	if t.model.Decoupled() {
		t.mode, request.Parameters = decoupled, withEmptyFinal(request.Parameters)
	} else if options.Streaming {
		t.mode = streamed
	}

	stateful := t.model.Stateful()
	streams := make([][]*message, len(set.Streams))
	for i, steps := range set.Streams {
		for _, step := range steps {
			if stateful && step.Rows > 1 {
				return errors.New("a step of a sequence is one row; drop -b")
			}
			request.Inputs = step.Inputs
			m, err := t.client.transport.prepare(ctx, request, stateful)
			if err != nil {
				return err
			}
			m.rows = step.Rows
			streams[i] = append(streams[i], m)
		}
	}
	if t.messages = slices.Concat(streams...); len(t.messages) == 0 {
		return errors.New("there are no requests to send")
	}

	if stateful {
		var err error
		if t.sequences, err = newSequences(t.model, streams, set.Generated, options); err != nil {
			return err
		}
	} else if options.SequenceLength != 0 || options.FirstSequenceID != 0 || options.LastSequenceID != 0 {
		t.notes = append(t.notes, "the model has no sequence_batching, so the sequence flags have no effect")
	}
	if t.model.noConfig != nil {
		t.notes = append(t.notes, fmt.Sprintf("the server gives no config for the model (%s), so it is taken to have no sequences, streams or members", t.model.noConfig.Status))
	}
	return t.noteFormat(ctx)
}

func (t *Target) check(options TargetOptions) error {
	switch {
	case t.client.options.Protocol == GRPC:
	case t.model.Decoupled():
		return fmt.Errorf("it is decoupled, and %w", errStreamNeedsGRPC)
	case options.Streaming:
		return errStreamNeedsGRPC
	}
	outputs := t.model.Metadata.GetOutputs()
	for _, name := range options.Outputs {
		if len(outputs) > 0 && !slices.ContainsFunc(outputs, func(o *pb.ModelMetadataResponse_TensorMetadata) bool { return o.GetName() == name }) {
			return fmt.Errorf("there is no output %s", infer.Quote(name))
		}
	}
	for _, p := range options.Parameters {
		if t.model.Stateful() && slices.Contains([]string{idKey, startKey, endKey}, p.Key) {
			return fmt.Errorf("the parameter %s is set for each step of a sequence; leave it out", p.Key)
		}
	}
	return nil
}

func (t *Target) noteFormat(ctx context.Context) error {
	overHTTP, ok := t.client.transport.(*httpTransport)
	if !ok {
		return nil
	}
	binary, err := overHTTP.hasBinary(ctx)
	switch in, out := t.client.options.JSONInputs, t.client.options.JSONOutputs; {
	case in && out:
		t.tensors = "JSON tensors"
	case !binary:
		t.tensors = "JSON tensors"
		t.notes = append(t.notes, "the server does not list the binary_tensor_data extension, so tensors are sent as JSON")
	case in:
		t.tensors = "JSON inputs"
	case out:
		t.tensors = "JSON outputs"
	default:
		t.tensors = "binary tensors"
	}
	return err
}

// Notes are warnings for the user.
func (t *Target) Notes() []string { return t.notes }

// Description says how the model is called, as in "HTTP, binary tensors, batch size 4".
func (t *Target) Description() string {
	parts := []string{"gRPC"}
	switch {
	case t.mode != unary:
		parts[0] = "gRPC streams"
	case t.tensors != "":
		parts = []string{"HTTP", t.tensors}
	}
	if compression := t.client.options.Compression; compression != "" {
		parts = append(parts, compression)
	}
	if t.sequences != nil {
		return strings.Join(append(parts, t.sequences.String()), ", ")
	}
	return fmt.Sprintf("%s, batch size %d", strings.Join(parts, ", "), t.messages[0].rows)
}

// Statistics returns the server's totals for the model and its members.
func (t *Target) Statistics(ctx context.Context) (*perf.ServerStatistics, error) {
	return t.client.ServerStatistics(ctx, t.model)
}

// NewCaller returns a caller, which connects in its first call.
func (t *Target) NewCaller(context.Context) (perf.Caller, error) {
	l, err := t.client.transport.newLine(t.mode)
	if err != nil {
		return nil, err
	}
	if t.sequences != nil {
		return &sequenceCaller{line: l, sequences: t.sequences}, nil
	}
	return &caller{line: l, target: t}, nil
}

// A caller sends whichever of the target's requests is next.
type caller struct {
	line   line
	target *Target
}

func (c *caller) Call(ctx context.Context) perf.Outcome {
	messages := c.target.messages
	m := messages[(c.target.calls.Add(1)-1)%uint64(len(messages))]
	outcome := c.line.send(ctx, m, nil)
	outcome.Rows = m.rows
	return outcome
}

func (c *caller) Close() error {
	c.line.close()
	return nil
}
