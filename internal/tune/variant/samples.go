package variant

import (
	"fmt"
	"slices"
	"strings"

	"neso/internal/pb"
	"neso/internal/tensor"
)

const (
	// fewestToHoldOut is how many samples it takes for calibration to do without some.
	fewestToHoldOut = 8
	// mostMixedRows bounds a mixed batch, so that checking a large model does not exhaust memory.
	mostMixedRows = 32
)

// calibration returns the samples that INT8's scales come from. Every fourth is left out, as
// on the others no activation is ever out of range.
func calibration(samples [][]tensor.Tensor) [][]tensor.Tensor {
	if len(samples) < fewestToHoldOut {
		return samples
	}
	var kept [][]tensor.Tensor
	for i, sample := range samples {
		if i%4 != 3 {
			kept = append(kept, sample)
		}
	}
	return kept
}

// mixedBatches merges samples as the batcher would merge their requests. That shows a model
// whose answer for a row depends on the others, and one that a converter has fixed to its
// example's size.
func mixedBatches(cfg *pb.ModelConfig, samples [][]tensor.Tensor) (batches [][]tensor.Tensor) {
	limit := rowLimit(cfg)
	var layouts []string
	alike := map[string][][]tensor.Tensor{}
	for _, sample := range firstWithLast(samples) {
		layout, ok := layoutOf(sample)
		if !ok {
			continue
		}
		if alike[layout] == nil {
			layouts = append(layouts, layout)
		}
		alike[layout] = append(alike[layout], sample)
	}
	for _, layout := range layouts {
		for waiting := alike[layout]; len(waiting) > 0; {
			count, rows := 1, waiting[0][0].Shape[0]
			for ; count < len(waiting) && rows+waiting[count][0].Shape[0] <= limit; count++ {
				rows += waiting[count][0].Shape[0]
			}
			if count > 1 {
				batches = append(batches, merge(waiting[:count]))
			}
			waiting = waiting[count:]
		}
	}
	return batches
}

// rowLimit is 0 if requests cannot be merged. They can be where max_batch_size is 0 and every
// input begins with a free dimension, since tuning may turn batching on for such a model.
func rowLimit(cfg *pb.ModelConfig) int64 {
	if cfg.GetMaxBatchSize() > 0 {
		return min(int64(cfg.GetMaxBatchSize()), mostMixedRows)
	}
	for _, input := range cfg.GetInput() {
		if dims := input.GetDims(); len(dims) == 0 || dims[0] != tensor.Variable {
			return 0
		}
	}
	return mostMixedRows
}

// firstWithLast takes from both ends in turn, as neighbours in a file tend to be alike.
func firstWithLast(samples [][]tensor.Tensor) [][]tensor.Tensor {
	mixed := make([][]tensor.Tensor, len(samples))
	for i := range mixed {
		if mixed[i] = samples[i/2]; i%2 == 1 {
			mixed[i] = samples[len(samples)-1-i/2]
		}
	}
	return mixed
}

// layoutOf returns what samples must share to be merged. It reports false for one with no rows to speak of.
func layoutOf(sample []tensor.Tensor) (string, bool) {
	var parts []string
	for _, t := range sample {
		if len(t.Shape) == 0 || t.Shape[0] != sample[0].Shape[0] {
			return "", false
		}
		parts = append(parts, fmt.Sprintf("%q%v", t.Name, t.Shape[1:]))
	}
	slices.Sort(parts)
	return strings.Join(parts, ""), len(parts) > 0
}

func merge(samples [][]tensor.Tensor) []tensor.Tensor {
	var batch []tensor.Tensor
	for _, first := range samples[0] {
		merged := tensor.Tensor{Name: first.Name, Type: first.Type, Shape: slices.Concat(tensor.Shape{0}, first.Shape[1:])}
		for _, sample := range samples {
			t := tensor.Find(sample, first.Name)
			merged.Shape[0] += t.Shape[0]
			merged.Data = append(merged.Data, t.Data...)
		}
		batch = append(batch, merged)
	}
	return batch
}
