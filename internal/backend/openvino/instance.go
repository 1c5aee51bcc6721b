package openvino

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"

	"neso/internal/backend/batching"
	"neso/internal/infer"
	ov "neso/internal/native/openvino"
	"neso/internal/tensor"
)

type instance struct {
	model     *model
	modelName string
	merger    *batching.Merger
	request   *ov.Request
	// ownsState says that all of the graph's state is one sequence's. stale says that the sequence is over.
	ownsState, stale bool
}

func (in *instance) Execute(b *infer.Batch) {
	if in.ownsState && slices.ContainsFunc(b.Requests, func(r *infer.Request) bool { return r.Sequence.Start }) {
		in.stale = true
	}
	in.merger.Execute(b)
}

func (in *instance) Close() error {
	in.request.Close()
	return nil
}

func (in *instance) run(ctx context.Context, inputs []tensor.Tensor, outputs []string) ([]tensor.Tensor, error) {
	if rows, full := in.model.Ports.shortfall(inputs); rows < full && !in.model.settings.pad {
		return nil, infer.Invalidf(
			"model %s expected requests with batch size '%d', got '%d'; send full batches, or set the parameter ENABLE_BATCH_PADDING to YES",
			infer.Quote(in.modelName), full, rows)
	}
	for i := range inputs {
		if err := checkIntegers(&inputs[i]); err != nil {
			return nil, infer.Invalidf("model %s cannot take input %s: %w; send smaller values, or serve the model with ONNX Runtime",
				infer.Quote(in.modelName), infer.Quote(inputs[i].Name), err)
		}
	}
	if in.stale {
		if err := in.forget(); err != nil {
			return nil, in.explain(ctx, err)
		}
		in.stale = false
	}
	results, err := in.model.Ports.runPadded(ctx, in.request, inputs, outputs)
	if err != nil {
		return nil, in.explain(ctx, err)
	}
	return results, nil
}

// aboutInputs matches how operations complain of the shapes or indices that they were given.
var aboutInputs = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)broadcast|shape|dimension|mismatch|out of (?:bounds|range)`)
})

func lacksMemory(err error) bool {
	return strings.Contains(err.Error(), "Failed to allocate") || strings.Contains(err.Error(), "bad_alloc")
}

// explain tells inputs that the graph cannot take from a failure of the runtime.
func (in *instance) explain(ctx context.Context, err error) error {
	model := infer.Quote(in.modelName)
	_, refused := errors.AsType[*ov.InputError](err)
	switch {
	case errors.Is(err, ctx.Err()):
		return err
	case lacksMemory(err):
		return infer.Errorf(infer.Unavailable, "model %s needs more memory for these inputs: %w; send smaller ones, or give the server more", model, err)
	case refused || aboutInputs().MatchString(err.Error()):
		return infer.Invalidf("model %s cannot run on these inputs: %w; check their shapes and values", model, err)
	default:
		return infer.Errorf(infer.Internal, "model %s failed in OpenVINO: %w", model, err)
	}
}
