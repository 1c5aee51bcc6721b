package trial

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"neso/internal/infer"
	"neso/internal/perf/kserve"
	"neso/internal/tensor"
)

// An Exchange is the inputs of one request, or of each step of a sequence.
type Exchange [][]tensor.Tensor

// Answers are the outputs of each response, in the order of the exchanges.
type Answers [][]tensor.Tensor

// checkedSequences numbers the sequences of Ask, far from those of the load generator.
var checkedSequences atomic.Uint64

// Ask sends the exchanges, atOnce of them at a time, and gives each request patience to be answered.
func (s *Server) Ask(ctx context.Context, model *kserve.Model, exchanges []Exchange, atOnce int, patience time.Duration) (Answers, error) {
	answers := make([]Answers, len(exchanges))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i, exchange := range exchanges {
		group.Go(func() error {
			id := 1<<48 + checkedSequences.Add(1)
			for step, inputs := range exchange {
				request := kserve.Request{Model: model.Name, Inputs: inputs}
				if model.Config.GetSequenceBatching() != nil {
					request.Parameters = infer.Parameters{
						{Key: "sequence_id", Value: id},
						{Key: "sequence_start", Value: step == 0},
						{Key: "sequence_end", Value: step == len(exchange)-1},
					}
				}
				responses, err := s.send(ctx, model, request, patience)
				if err != nil {
					return fmt.Errorf("model %s: %w", infer.Quote(model.Name), err)
				}
				answers[i] = append(answers[i], responses...)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, s.explain(err)
	}
	return slices.Concat(answers...), nil
}

func (s *Server) send(ctx context.Context, model *kserve.Model, request kserve.Request, patience time.Duration) (responses Answers, err error) {
	// A timer and no deadline, which gRPC would pass on for the server to report in its own words.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer time.AfterFunc(patience, func() { cancel(hang(patience)) }).Stop()
	keep := func(outputs []tensor.Tensor) error {
		responses = append(responses, outputs)
		return nil
	}
	if client := s.clients[kserve.GRPC]; model.Config.GetModelTransactionPolicy().GetDecoupled() {
		err = client.Stream(ctx, request, keep)
	} else {
		responses = make(Answers, 1)
		responses[0], err = client.Infer(ctx, request)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return responses, err
}

func hang(patience time.Duration) error {
	return fmt.Errorf("it hung: no answer came for %v", patience.Round(100*time.Millisecond))
}

// Settle calls use until the models have left the slower first stage of their load, which
// some do only after a number of requests.
func (s *Server) Settle(ctx context.Context, models []string, use func() error) error {
	for !s.log.settled(models) {
		if err := use(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(2 * time.Millisecond):
		}
	}
	return nil
}
