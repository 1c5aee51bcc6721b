// Package diff sends the same requests to two servers, or to two versions of a model, and
// compares what comes back.
package diff

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/perf/inputs"
	"neso/internal/perf/kserve"
	"neso/internal/tensor"
	"neso/internal/tensor/agree"
)

// A Server is what a comparison needs of a kserve.Client.
type Server interface {
	Server(ctx context.Context) (*pb.ServerMetadataResponse, error)
	ReadyModels(ctx context.Context) ([]string, error)
	Ready(ctx context.Context, model, version string) (bool, error)
	Model(ctx context.Context, name, version string) (*kserve.Model, error)
	Responses(ctx context.Context, model *kserve.Model, request kserve.Request) ([][]tensor.Tensor, error)
}

// A Side is one of the two things that are compared.
type Side struct {
	Server Server
	// Model, if set, is asked in place of the one that Options name.
	Model string
	// Version is empty for the server's choice.
	Version string
}

// Sides are A, which is taken to be right, and B.
type Sides [2]Side

var sideNames = [2]string{"A", "B"}

// Options say what to send, and what counts as a difference.
type Options struct {
	// Models is empty for those of the Recording, or else all that either side has ready.
	Models []string
	// Recording, if set, has the requests. Otherwise Inputs says how to make or read them.
	Recording *Recording
	Inputs    inputs.Options
	// Requests is how many to generate for a model, and SequenceLength how many of them make a sequence.
	Requests, SequenceLength int

	Tolerance agree.Tolerance
	// AllowFailures leaves out requests that both sides refuse alike.
	AllowFailures bool
	// MaxSlowdown bounds B's median latency as a multiple of A's; 0 sets no bound.
	MaxSlowdown float64
}

// Identify returns each server's name and version. It fails unless both speak the protocol.
func (s Sides) Identify(ctx context.Context) (names [2]string, _ error) {
	for i, side := range s {
		server, err := side.Server.Server(ctx)
		if err != nil {
			return names, fmt.Errorf("asking for the server's metadata: %w", onSide(i, err))
		}
		names[i] = server.GetName() + " " + server.GetVersion()
	}
	return names, nil
}

// Run compares one model after another, and hands each result over as soon as it is known.
func Run(ctx context.Context, sides Sides, options Options, each func(Result)) error {
	names, err := modelNames(ctx, sides, options)
	if err != nil {
		return err
	}
	unusedShapes := maps.Clone(options.Inputs.Shapes)
	for _, name := range names {
		c := &comparison{sides: sides, options: options, result: Result{Model: name}}
		c.run(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		each(c.result)
		if c.models[0] == nil {
			clear(unusedShapes) // they may be meant for this model
		} else {
			maps.DeleteFunc(unusedShapes, func(input string, _ tensor.Shape) bool { return hasInput(c.models[0], input) })
		}
	}
	if unused := slices.Sorted(maps.Keys(unusedShapes)); len(unused) > 0 {
		return fmt.Errorf("--shape: none of the models has an input %s; check the name", infer.Quote(unused[0]))
	}
	return nil
}

func modelNames(ctx context.Context, sides Sides, options Options) ([]string, error) {
	names := slices.Clone(options.Models)
	switch {
	case len(names) > 0:
	case options.Recording != nil:
		if names = slices.Collect(maps.Keys(options.Recording.byModel)); slices.Contains(names, "") {
			return nil, errors.New(`a recorded request has no "model_name"; name its model with -m`)
		}
	default:
		for i, side := range sides {
			ready, err := side.Server.ReadyModels(ctx)
			if err != nil {
				return nil, fmt.Errorf("listing the models: %w; or name them with -m", onSide(i, err))
			}
			names = append(names, ready...)
		}
	}
	if len(names) == 0 {
		return nil, errors.New("neither server has a model that is ready; load one")
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// describe returns nil for a model that the side does not have ready.
func (s Side) describe(ctx context.Context, name string) (*kserve.Model, error) {
	name = cmp.Or(s.Model, name)
	if ready, err := s.Server.Ready(ctx, name, s.Version); !ready {
		return nil, err
	}
	return s.Server.Model(ctx, name, s.Version)
}

// onSide says whose error it is, and how to give that side credentials if it wants them.
func onSide(side int, err error) error {
	if refusal, ok := errors.AsType[*kserve.ServerError](err); ok && refusal.Denied() {
		return fmt.Errorf("%s wants other credentials: %w; give --%[3]c-api-key or --%[3]c-header", sideNames[side], refusal, 'a'+side)
	}
	return fmt.Errorf("%s: %w", sideNames[side], err)
}
