package diff

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	"neso/internal/infer"
	"neso/internal/perf/inputs"
	"neso/internal/perf/kserve"
	"neso/internal/tensor"
)

const (
	// variableSize is generated for a dimension of any size.
	variableSize = 8
	// usualRows is in every other generated request, as some faults show only from the second row.
	usualRows = 4
)

// A step is one request, without its model and its place in a sequence.
type step struct {
	kserve.Request
	label string // its number, or its file and line
	start bool
}

// An exchange is what can be sent again on its own: one request, or a whole sequence.
type exchange struct {
	steps []step
	id    any // the sequence's, an int64 or a string; nil for a lone request
}

// newSequenceID is random, so that it restarts no sequence of the servers' real clients. It fits
// the narrowest control tensor.
func newSequenceID(text bool) any {
	id := 1 + rand.Int64N(math.MaxInt32)
	if text {
		return strconv.FormatInt(id, 10)
	}
	return id
}

// request returns step i as it is sent. A sequence always ends, or it would keep its slot.
func (e exchange) request(i int) kserve.Request {
	request := e.steps[i].Request
	if e.id != nil {
		request.Parameters = append(slices.Clip(request.Parameters),
			infer.Parameter{Key: "sequence_id", Value: e.id},
			infer.Parameter{Key: "sequence_start", Value: e.steps[i].start},
			infer.Parameter{Key: "sequence_end", Value: i == len(e.steps)-1})
	}
	return request
}

// exchanges yields what to send. It generates one at a time, as they may be large.
func (c *comparison) exchanges() iter.Seq2[exchange, error] {
	return func(yield func(exchange, error) bool) {
		for made, round := 0, uint64(0); ; round++ {
			some, more, err := c.nextExchanges(made, round)
			if err != nil {
				yield(exchange{}, err)
				return
			}
			for _, e := range some {
				if made += len(e.steps); !yield(e, nil) {
					return
				}
			}
			if !more || made >= c.options.Requests {
				return
			}
		}
	}
}

// nextExchanges returns all of the user's requests, or one that is generated and says that there can be more.
func (c *comparison) nextExchanges(made int, round uint64) (some []exchange, more bool, _ error) {
	if r := c.options.Recording; r != nil {
		if some = slices.Concat(r.byModel[c.result.Model], r.byModel[""]); len(some) == 0 {
			return nil, false, errors.New("no recorded request is for this model")
		}
		return some, false, nil
	}
	model := c.models[0]
	set, err := inputs.Build(model.Metadata, model.Config, c.inputOptions(made, round))
	if err != nil {
		return nil, false, errors.Unwrap(err) // which named the model
	}
	for _, note := range set.Notes {
		c.note(note)
	}
	for _, stream := range set.Streams {
		steps := make([]step, len(stream))
		for i, request := range stream {
			made++
			steps[i] = step{Request: kserve.Request{Inputs: request.Inputs}, label: strconv.Itoa(made), start: i == 0}
		}
		if model.Stateful() {
			some = append(some, exchange{steps, newSequenceID(model.TakesTextIDs())})
			continue
		}
		for lone := range slices.Chunk(steps, 1) {
			some = append(some, exchange{steps: lone})
		}
	}
	return some, set.Generated, nil
}

func (c *comparison) inputOptions(made int, round uint64) inputs.Options {
	a, b := c.models[0], c.models[1]
	options := c.options.Inputs
	options.Seed, options.Count = options.Seed<<32|round, 1
	options.VariableSize, options.Signed, options.Once = variableSize, true, true
	options.Shapes = maps.Clone(options.Shapes)
	maps.DeleteFunc(options.Shapes, func(input string, _ tensor.Shape) bool { return !hasInput(a, input) })
	switch {
	case a.Stateful():
		options.Count = min(c.options.SequenceLength, c.options.Requests-made)
		if options.BatchSize > 1 {
			c.note("a step of a sequence is one row, so -b has no effect")
		}
		options.BatchSize = 1
	case options.Generated() && round%2 == 1 && !a.Decoupled():
		options.BatchSize = cmp.Or(options.BatchSize, int(min(usualRows, a.Config.GetMaxBatchSize(), b.Config.GetMaxBatchSize())))
	}
	return options
}
