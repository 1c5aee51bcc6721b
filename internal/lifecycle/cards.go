package lifecycle

import (
	"context"
	"fmt"
	"slices"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// usesCards takes a complete configuration.
func usesCards(cfg *pb.ModelConfig) bool { return config.GPUWishOf(cfg) == config.GPURequired }

// takesDeviceInputs is false for a sequence model, whose scheduler pads batches and keeps state on the host.
func takesDeviceInputs(cfg *pb.ModelConfig, description config.Description) bool {
	return description.DeviceTensors && usesCards(cfg) && cfg.GetSequenceBatching() == nil
}

// TakesDeviceInputs reports whether a request's inputs may be on any card.
func (o *Offer) TakesDeviceInputs() bool { return o.traits.TakesDeviceInputs }

// A seated instance gets the inputs that are on other cards copied to its own, or to the
// host if it has none. Only the scheduler's choice of instance tells which those are.
type seated struct {
	backend.Instance
	card *gpu.Device
}

func (s seated) Execute(b *infer.Batch) {
	var failed []*infer.Request
	for _, r := range b.Requests {
		if err := s.fetch(r); err != nil {
			failed = append(failed, r)
			r.Fail(fmt.Errorf("model %s: %w", infer.Quote(r.Model), err))
		}
	}
	if failed != nil {
		b.Requests = slices.DeleteFunc(b.Requests, func(r *infer.Request) bool { return slices.Contains(failed, r) })
	}
	if len(b.Requests) > 0 {
		s.Instance.Execute(b)
	}
}

func (s seated) isForeign(t tensor.Tensor) bool {
	return t.OnDevice() && (s.card == nil || t.Place().Device != s.card.Ordinal)
}

// fetch replaces r's foreign inputs by copies, which last until its final response.
func (s seated) fetch(r *infer.Request) error {
	if !slices.ContainsFunc(r.Inputs, s.isForeign) {
		return nil
	}
	var copies []tensor.Tensor
	next := r.Sink
	r.Inputs = slices.Clone(r.Inputs)
	r.Sink = infer.SinkFunc(func(response infer.Response) {
		if response.Final {
			tensor.ReleaseAll(copies)
		}
		next.Send(response)
	})
	for i := range r.Inputs {
		if s.isForeign(r.Inputs[i]) {
			moved, err := gpu.CopyTo(s.card, &r.Inputs[i])
			if err != nil {
				return err
			}
			r.Inputs[i], copies = moved, append(copies, moved)
		}
	}
	return nil
}

// Ready implements backend.Prober.
func (s seated) Ready(ctx context.Context) bool {
	prober, ok := s.Instance.(backend.Prober)
	return !ok || prober.Ready(ctx)
}
