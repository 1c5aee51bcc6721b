package edit

import (
	"slices"
	"strconv"

	"neso/internal/pb"
	"neso/internal/tensor"
)

// hasRowsInDims reports whether a model with max_batch_size 0 can be written as one that
// batches, with the same shapes for its clients.
func (m Model) hasRowsInDims() bool {
	cfg := m.Served
	if len(cfg.GetInput()) == 0 || len(cfg.GetBatchInput())+len(cfg.GetBatchOutput()) > 0 {
		return false
	}
	for _, in := range cfg.GetInput() {
		if in.GetIsShapeTensor() || in.GetAllowRaggedBatch() || in.GetFormat() != pb.ModelInput_FORMAT_NONE || !beginsWithRows(in.GetDims(), in.GetReshape()) {
			return false
		}
	}
	for _, out := range cfg.GetOutput() {
		if out.GetIsShapeTensor() || !beginsWithRows(out.GetDims(), out.GetReshape()) {
			return false
		}
	}
	return !slices.ContainsFunc(cfg.GetModelWarmup(), func(sample *pb.ModelWarmup) bool { return warmupRows(sample) == 0 })
}

// beginsWithRows refuses dims of [ -1 ]: a batched tensor needs a dimension besides the
// rows, so clients would have to send [rows, 1].
func beginsWithRows(dims []int64, reshape *pb.ModelTensorReshape) bool {
	if reshape != nil && (len(reshape.GetShape()) == 0 || reshape.GetShape()[0] != tensor.Variable) {
		return false
	}
	return len(dims) > 1 && dims[0] == tensor.Variable
}

// warmupRows returns the first dimension of a sample's inputs, or 0 if it cannot become
// the batch_size. A batched sample's file holds only one row.
func warmupRows(sample *pb.ModelWarmup) int64 {
	var rows int64
	for _, in := range sample.GetInputs() {
		dims := in.GetDims()
		if len(dims) < 2 || dims[0] < 1 || rows != 0 && dims[0] != rows || dims[0] > 1 && in.GetInputDataFile() != "" {
			return 0
		}
		rows = dims[0]
	}
	return rows
}

// moveRowsOutOfDims drops the first of every shape that is written.
func moveRowsOutOfDims(d *document) {
	for _, kind := range []string{"input", "output"} {
		for i := range d.values(root, kind) {
			declared := path(root).at(kind, i)
			d.removeValue(declared, "dims", 0)
			d.removeValue(declared.at("reshape", 0), "shape", 0)
		}
	}
	for i, sample := range d.Config.GetModelWarmup() {
		block := path(root).at("model_warmup", i)
		for j := range d.values(block, "inputs") {
			d.removeValue(block.at("inputs", j).at("value", 0), "dims", 0)
		}
		if rows := warmupRows(sample); rows > 1 && sample.GetBatchSize() > 0 {
			d.set(block, "batch_size", strconv.FormatInt(rows, 10))
		}
	}
}
