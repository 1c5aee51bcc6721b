package config

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

const (
	maxWarmupCount = 1_000_000
	// maxWarmupSize bounds one input of a sample, over all of its rows.
	maxWarmupSize = 2 << 30
)

func (c *completion) checkWarmup() error {
	for i, sample := range c.cfg.GetModelWarmup() {
		path, name := index("model_warmup", i), infer.Quote(sample.GetName())
		switch size, limit := int64(sample.GetBatchSize()), int64(max(c.cfg.GetMaxBatchSize(), 1)); {
		case size == 0:
			c.warnf(path+".batch_size", "warm-up sample %s is skipped, as its batch_size is 0", name)
			continue
		case size > limit:
			return c.errorf(path+".batch_size", "warm-up sample %s has batch_size %d, but max_batch_size allows %d", name, size, limit)
		case sample.GetCount() > maxWarmupCount:
			return c.errorf(path+".count", "warm-up sample %s has count %d, above the limit of %d", name, sample.GetCount(), maxWarmupCount)
		}
		for _, key := range slices.Sorted(maps.Keys(sample.GetInputs())) {
			if err := c.checkWarmupInput(index(path+".inputs", key), sample, key); err != nil {
				return err
			}
		}
		for _, in := range c.cfg.GetInput() {
			if _, ok := sample.GetInputs()[in.GetName()]; !ok && !in.GetOptional() {
				return c.errorf(path, "warm-up sample %s lacks input %s; add: inputs { key: %q value { data_type: %v dims: %s zero_data: true } }",
					name, infer.Quote(in.GetName()), in.GetName(), in.GetDataType(), formatDims(smallest(in.GetDims())))
			}
		}
	}
	return nil
}

func (c *completion) checkWarmupInput(entry string, sample *pb.ModelWarmup, key string) error {
	var in *pb.ModelInput
	if i := slices.Index(c.inputNames(), key); i >= 0 {
		in = c.cfg.GetInput()[i]
	} else if fed, ok := c.fedInput(key); ok {
		in = &pb.ModelInput{DataType: fed.dataType, Dims: fed.dims}
	} else {
		return c.unknownName(entry+".key", "key: %q", "the configuration", "input", key, c.inputNames())
	}
	given := sample.GetInputs()[key]
	path, subject := entry+".value", "warm-up input "+infer.Quote(key)
	dims := tensor.Shape(given.GetDims())
	elements, countable := dims.Elements()
	// An empty BYTES element still has its length.
	elementSize := int64(cmp.Or(tensor.DataType(in.GetDataType()).Size(), 4))
	switch {
	case given.GetDataType() != in.GetDataType():
		return c.fixf(path+".data_type", "data_type: "+in.GetDataType().String(), "%s is %v, but the input is %v", subject, given.GetDataType(), in.GetDataType())
	case !dims.Fits(in.GetDims()) || slices.ContainsFunc(dims, func(dim int64) bool { return dim < 0 }):
		return c.fixf(path+".dims", "dims: "+formatDims(smallest(in.GetDims())), "%s has dims %s, but needs real sizes that fit the input's dims, %s", subject, formatDims(dims), formatDims(in.GetDims()))
	case !countable || elements > maxWarmupSize/elementSize/int64(sample.GetBatchSize()):
		return c.errorf(path+".dims", "%s is above the limit of %d bytes a batch; use smaller dims", subject, int64(maxWarmupSize))
	case given.GetInputDataType() == nil:
		return c.errorf(path, "%s has no data; add zero_data: true, random_data: true or input_data_file", subject)
	}
	if file, ok := given.GetInputDataType().(*pb.ModelWarmup_Input_InputDataFile); ok {
		if name := file.InputDataFile; name == "" || filepath.IsAbs(name) || checkLocal(filepath.Join("warmup", name)) != nil {
			return c.errorf(path+".input_data_file", "input_data_file %w", checkLocal(name))
		}
	}
	return nil
}

// smallest returns dims with 1 for each variable dimension.
func smallest(dims []int64) []int64 {
	sizes := make([]int64, len(dims))
	for i, dim := range dims {
		sizes[i] = max(dim, 1)
	}
	return sizes
}
