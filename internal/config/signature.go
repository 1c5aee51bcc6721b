package config

import (
	"fmt"
	"slices"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

func (c *completion) specsFor(t declared) []TensorSpec {
	if t.kind == "input" {
		return c.desc.Inputs
	}
	return c.desc.Outputs
}

func findSpec(specs []TensorSpec, name string) (TensorSpec, bool) {
	if i := slices.IndexFunc(specs, func(spec TensorSpec) bool { return spec.Name == name }); i >= 0 {
		return specs[i], true
	}
	return TensorSpec{}, false
}

func specNames(specs []TensorSpec) []string {
	names := make([]string, len(specs))
	for i, spec := range specs {
		names[i] = spec.Name
	}
	return names
}

// isBatched reports whether t gets a batch dimension ahead of its dims. A shape
// tensor is one for the whole batch.
func (c *completion) isBatched(t declared) bool {
	return c.cfg.GetMaxBatchSize() > 0 && !t.isShapeTensor
}

// dimsOf returns the dims that declare a model's tensor. They are empty for a scalar.
func (c *completion) dimsOf(t declared, spec TensorSpec) []int64 {
	dims := withVariables(spec.Shape)
	if c.isBatched(t) && len(dims) > 0 {
		return dims[1:]
	}
	return dims
}

// checkSignature checks the configuration against the model's own tensors.
func (c *completion) checkSignature() error {
	if !c.desc.isKnown() {
		return nil
	}
	for _, t := range tensorsOf(c.cfg) {
		spec, _ := findSpec(c.specsFor(t), t.name)
		if want := pb.DataType(spec.Type); *t.dataType != want {
			return c.fixf(t.path+".data_type", "data_type: "+want.String(), "%v is declared %v, but is %v in the model", t, *t.dataType, want)
		}
		if t.isOptional && !spec.Optional {
			return c.fixf(t.path+".optional", "optional: false", "%v is declared optional, but the model has no default for it", t)
		}
		if err := c.checkShape(t, spec); err != nil {
			return err
		}
	}
	for i, b := range c.cfg.GetBatchInput() {
		if err := c.checkBatchTargets(index("batch_input", i), b); err != nil {
			return err
		}
	}
	for _, spec := range c.desc.Inputs {
		if !spec.Optional && !slices.Contains(c.inputNames(), spec.Name) && !c.isMadeByServer(spec.Name) {
			return c.errorf("input", "the model needs input %s, which is not declared; add: %s", infer.Quote(spec.Name), c.declaration("input", spec))
		}
	}
	if len(c.cfg.GetOutput()) == 0 && len(c.desc.Outputs) > 0 {
		return c.errorf("output", "no output is declared; add: %s", c.declaration("output", c.desc.Outputs[0]))
	}
	return nil
}

// declaration writes the block that declares a model's tensor.
func (c *completion) declaration(kind string, spec TensorSpec) string {
	dims := dimsField(c.dimsOf(declared{}, spec))
	if spec.AnyRank {
		dims = dimsField([]int64{tensor.Variable})
	}
	return printable(fmt.Sprintf("%s { name: %q data_type: %v %s }", kind, spec.Name, pb.DataType(spec.Type), dims))
}

func dimsField(dims []int64) string {
	if len(dims) == 0 {
		return scalarDims
	}
	return "dims: " + formatDims(dims)
}

func (c *completion) checkShape(t declared, spec TensorSpec) error {
	switch {
	case spec.AnyRank, c.isBatchOutput(t):
		return nil
	case t.isRagged && c.isBatched(t):
		if !slices.Equal(spec.Shape, tensor.Shape{tensor.Variable}) {
			return c.errorf(t.path+".allow_ragged_batch", "%v is ragged, so it reaches the model flattened to [-1], but the model takes %v; remove allow_ragged_batch", t, spec.Shape)
		}
		return nil
	case c.isBatched(t) && !spec.hasBatchDimension():
		return c.fixf("max_batch_size", "max_batch_size: 0", "%v has shape %v in the model, with no variable first dimension to batch along; export the model with one, or turn batching off and give whole shapes in dims", t, spec.Shape)
	}

	// The model sees a tensor after its reshape.
	given, path := *t.dims, t.path+".dims"
	if *t.reshape != nil {
		given, path = (*t.reshape).GetShape(), t.path+".reshape.shape"
	}
	want := c.dimsOf(t, spec)
	if tensor.Shape(given).Fits(want) {
		return nil
	}
	if len(spec.Shape) == 0 && slices.Equal(fixedRuns(given), []int64{1}) {
		// Triton declares a scalar as dims [ 1 ] with no reshape.
		*t.reshape = &pb.ModelTensorReshape{}
		return nil
	}

	cause := fmt.Sprintf("%v is declared %s, but has shape %v in the model", t, formatDims(given), spec.Shape)
	switch {
	case c.isBatched(t) && len(given) == len(spec.Shape) && tensor.Shape(given[1:]).Fits(want):
		cause = fmt.Sprintf("%v repeats the batch dimension, which max_batch_size already adds: its shape in the model is %v", t, spec.Shape)
		want = given[1:]
	case c.isBatched(t):
		cause += ", whose first dimension is the batch"
	case c.cfg.GetMaxBatchSize() == 0 && spec.hasBatchDimension() && tensor.Shape(given).Fits(want[1:]):
		cause += "; set max_batch_size above 0, or else include the batch dimension"
	}
	if *t.reshape != nil {
		return c.fixf(path, "shape: "+formatDims(want), "%s", cause)
	}
	return c.fixf(path, dimsField(want), "%s", cause)
}

func (c *completion) checkBatchTargets(path string, b *pb.BatchInput) error {
	rank := 1
	if b.GetKind() == pb.BatchInput_BATCH_ITEM_SHAPE {
		rank = 2
	}
	for _, name := range b.GetTargetName() {
		switch spec, ok := findSpec(c.desc.Inputs, name); {
		case !ok:
			return c.unknownName(path+".target_name", listFix("target_name", b.GetTargetName()), "the model", "input", name, specNames(c.desc.Inputs))
		case pb.DataType(spec.Type) != b.GetDataType():
			return c.errorf(path+".data_type", "batch_input %s is declared %v, but is %v in the model; the two must agree on TYPE_INT32 or TYPE_FP32", infer.Quote(name), b.GetDataType(), pb.DataType(spec.Type))
		case !spec.AnyRank && len(spec.Shape) != rank:
			return c.errorf(path+".kind", "%v makes a tensor of rank %d, but input %s has shape %v in the model", b.GetKind(), rank, infer.Quote(name), spec.Shape)
		}
	}
	return nil
}
