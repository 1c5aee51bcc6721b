package llamacpp

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"neso/internal/backend"
	"neso/internal/backend/llamacpp/generator"
	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/llm/grammar"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// An instance is a way into its model's generators. It is a backend.Prober.
type instance struct {
	*model
	decoupled bool
	declared  [outputCount]bool
	serving   sync.WaitGroup
}

func (m *model) NewInstance(_ context.Context, spec backend.InstanceSpec) (backend.Instance, error) {
	in := &instance{model: m, decoupled: spec.Config.GetModelTransactionPolicy().GetDecoupled()}
	for i := range in.declared {
		in.declared[i] = slices.ContainsFunc(spec.Config.GetOutput(), func(o *pb.ModelOutput) bool { return o.GetName() == outputs[i].Name })
	}
	return in, nil
}

// Execute returns at once, so that the next request can join those that run.
func (in *instance) Execute(b *infer.Batch) {
	for _, r := range b.Requests {
		if in.requests.Add(1) > in.maxRequests {
			in.requests.Add(-1)
			// Clients match on the first words.
			r.Fail(infer.Errorf(infer.Unavailable, "Exceeds maximum queue size: model %s has %d requests running or waiting; retry later, or raise the parameter max_requests",
				infer.Quote(in.spec.Name), in.maxRequests))
			continue
		}
		in.serving.Go(func() {
			last, err := in.serve(r)
			in.requests.Add(-1) // first, so that a caller that has its answer finds the room
			if err != nil {
				r.Fail(fmt.Errorf("model %s: %w", infer.Quote(in.spec.Name), err))
			} else {
				r.Answer(last)
			}
		})
	}
}

func (in *instance) Ready(context.Context) bool {
	return !slices.ContainsFunc(in.replicas.all, (*replica).Stalled)
}

func (in *instance) Close() error {
	in.serving.Wait()
	return nil
}

// serve sends every response but the last, whose outputs it returns.
func (in *instance) serve(r *infer.Request) ([]tensor.Tensor, error) {
	if err := r.Context.Err(); err != nil {
		return nil, err
	}
	if in.description.MapsSource {
		// A step on a file that was cut short would end the process.
		if err := in.intact(); err != nil {
			return nil, err
		}
	}
	wanted, err := in.wantedOutputs(r)
	if err != nil {
		return nil, err
	}
	if text, ok := stringInput(r, llm.EmbeddingRequest); ok {
		return in.embed(r, text, wanted)
	}
	return in.generate(r, wanted)
}

func (in *instance) generate(r *infer.Request, wanted []output) ([]tensor.Tensor, error) {
	stream := boolInput(r, llm.Stream, false)
	echo := !boolInput(r, llm.ExcludeInputInOutput, stream)
	switch {
	case stream && echo:
		return nil, infer.Invalidf("when streaming, `exclude_input_in_output` = False is not allowed; leave it out")
	case stream && !in.decoupled:
		return nil, infer.Invalidf("it cannot stream, as its configuration is not decoupled; leave out stream, or add: model_transaction_policy { decoupled: true }")
	}
	sampling, err := samplingOf(r)
	if err != nil {
		return nil, err
	}
	request := generator.Request{Sampling: sampling, Arrival: r.Received, Whole: !stream}
	if sampling.Logprobs == nil && slices.Contains(wanted, cumulativeLogprob) {
		request.Sampling.Logprobs = new(0)
	}
	if sampling.Structure != nil {
		if request.Grammar, err = grammar.For(*sampling.Structure); err != nil {
			return nil, err
		}
	}
	var prompt string
	if request.Prompt, prompt, err = in.promptOf(r, echo); err != nil {
		return nil, err
	}

	a := newAnswer(wanted, sampling, len(request.Prompt))
	if echo {
		a.begin(prompt)
	}
	g, done := in.replicas.take()
	defer done()
	err = g.Generate(r.Context, request, func(update generator.Update) error {
		if a.add(update); stream && !update.Done {
			r.Sink.Send(infer.Response{Outputs: a.take()})
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return a.take(), nil
}
