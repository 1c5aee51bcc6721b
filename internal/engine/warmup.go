package engine

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"slices"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/lifecycle"
	"neso/internal/pb"
	"neso/internal/sched/sequence"
	"neso/internal/tensor"
)

// Warm implements lifecycle.Host. Warm-up requests are checked like a client's, but
// they go to each instance in turn and are not counted.
func (*Engine) Warm(ctx context.Context, v *lifecycle.Version) error {
	if len(v.Config.GetModelWarmup()) == 0 {
		return nil
	}
	var feed *sequence.Feed
	if v.Config.GetSequenceBatching() != nil {
		var err error
		if feed, err = sequence.NewFeed(v.Config, v.Dir); err != nil {
			return err
		}
	}
	for _, sample := range v.Config.GetModelWarmup() {
		if err := warmWith(ctx, v, feed, sample); err != nil {
			return fmt.Errorf("model_warmup sample %s: %w", infer.Quote(sample.GetName()), err)
		}
	}
	return nil
}

// warmWith runs a sample on every instance. feed is nil unless the model has sequences.
func warmWith(ctx context.Context, v *lifecycle.Version, feed *sequence.Feed, sample *pb.ModelWarmup) error {
	inputs, err := sampleInputs(v, sample)
	if err != nil {
		return err
	}
	for _, instance := range v.Instances {
		for range max(1, sample.GetCount()) {
			if err := warmOnce(ctx, v, feed, instance, inputs, int(sample.GetBatchSize())); err != nil {
				return err
			}
		}
	}
	return nil
}

// warmOnce executes one batch of single-row requests.
func warmOnce(ctx context.Context, v *lifecycle.Version, feed *sequence.Feed, instance backend.Instance, inputs []tensor.Tensor, size int) error {
	// A batch size of 0 turns a sample off.
	if size == 0 {
		return nil
	}
	requests := make([]*infer.Request, size)
	outcomes := make(chan error, size)
	for i := range requests {
		r := &infer.Request{Context: ctx, Model: v.Config.GetName(), Version: v.Number}
		var failure error
		r.Sink = infer.SinkFunc(func(response infer.Response) {
			if failure == nil {
				failure = response.Err
			}
			if response.Release(); response.Final {
				outcomes <- failure
			}
		})
		if err := admitSample(v, feed, r, inputs, i); err != nil {
			return err
		}
		requests[i] = r
	}
	instance.Execute(infer.NewBatch(requests))
	var first error
	for range size {
		if err := <-outcomes; first == nil {
			first = err
		}
	}
	return first
}

// admitSample gives r a sample's inputs. For a sequence model, each row of the batch
// is a whole sequence, and the sample may replace its controls and initial state.
func admitSample(v *lifecycle.Version, feed *sequence.Feed, r *infer.Request, inputs []tensor.Tensor, row int) error {
	var replacements []tensor.Tensor
	for _, input := range inputs {
		if slices.ContainsFunc(v.Config.GetInput(), func(declared *pb.ModelInput) bool { return declared.GetName() == input.Name }) {
			r.Inputs = append(r.Inputs, input)
		} else if err := input.Check(); err != nil {
			return fmt.Errorf("input %s: %w", infer.Quote(input.Name), err)
		} else {
			replacements = append(replacements, input)
		}
	}
	if err := v.Signature.Admit(r); err != nil || feed == nil {
		return err
	}
	r.Sequence = infer.Sequence{ID: feed.ID(uint64(row + 1)), Start: true, End: true}
	feed.Begin(r)
	for _, replacement := range replacements {
		*tensor.Find(r.Inputs, replacement.Name) = replacement
	}
	return nil
}

// sampleInputs makes one row of each of a sample's inputs.
func sampleInputs(v *lifecycle.Version, sample *pb.ModelWarmup) ([]tensor.Tensor, error) {
	var inputs []tensor.Tensor
	for name, spec := range sample.GetInputs() {
		input := tensor.Tensor{Name: name, Type: tensor.DataType(spec.GetDataType()), Shape: spec.GetDims()}
		isShapeTensor := slices.ContainsFunc(v.Config.GetInput(), func(declared *pb.ModelInput) bool {
			return declared.GetName() == name && declared.GetIsShapeTensor()
		})
		if v.Config.GetMaxBatchSize() > 0 && !isShapeTensor {
			input.Shape = append(tensor.Shape{1}, input.Shape...)
		}
		if err := fill(&input, spec, v.Dir); err != nil {
			return nil, fmt.Errorf("input %s: %w", infer.Quote(name), err)
		}
		inputs = append(inputs, input)
	}
	return inputs, nil
}

func fill(input *tensor.Tensor, spec *pb.ModelWarmup_Input, modelDir string) error {
	const emptyString = 4
	count, _ := input.Shape.Elements() // the configuration bounds it
	size := count * int64(input.Type.Size())
	if input.Type == tensor.Bytes {
		size = count * emptyString
	}

	if file := spec.GetInputDataFile(); file != "" {
		data, err := config.ReadFile(modelDir, filepath.Join("warmup", file))
		// As on Triton, a file may be longer than the tensor.
		if input.Data = data; input.Type != tensor.Bytes && int64(len(data)) > size {
			input.Data = data[:size]
		}
		return err
	}
	input.Data = make([]byte, size)
	if spec.GetRandomData() && input.Type != tensor.Bytes {
		randomize(input)
	}
	return nil
}

// randomize gives floats finite values between 0.5 and 1: random bits would hold
// NaNs and subnormals, which take other paths than real data. Wide integers fit an
// INT32, as some runtimes take no more.
func randomize(input *tensor.Tensor) {
	_, _ = rand.Read(input.Data) // never fails
	switch input.Type {
	case tensor.Bool:
		keepBits[uint8](input.Data, 1, 0)
	case tensor.Uint32:
		keepBits[uint32](input.Data, 1<<31-1, 0)
	case tensor.Int64, tensor.Uint64:
		keepBits[uint64](input.Data, 1<<31-1, 0)
	case tensor.FP16:
		keepBits[uint16](input.Data, 1<<10-1, 0x3800)
	case tensor.BF16:
		keepBits[uint16](input.Data, 1<<7-1, 0x3f00)
	case tensor.FP32:
		keepBits[uint32](input.Data, 1<<23-1, 0x3f00<<16)
	case tensor.FP64:
		keepBits[uint64](input.Data, 1<<52-1, 0x3fe0<<48)
	default:
	}
}

func keepBits[T uint8 | uint16 | uint32 | uint64](data []byte, mask, set T) {
	elements := tensor.View[T](data)
	for i := range elements {
		elements[i] = elements[i]&mask | set
	}
}
