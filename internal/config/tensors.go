package config

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/repository"
	"neso/internal/spelling"
	"neso/internal/tensor"
)

// declared is an input or an output, with pointers to what completion may set.
type declared struct {
	kind, path, name string // kind is "input" or "output"
	dataType         *pb.DataType
	dims             *[]int64
	reshape          **pb.ModelTensorReshape

	isShapeTensor, isRagged, isOptional bool
}

func (t declared) String() string { return t.kind + " " + infer.Quote(t.name) }

func tensorsOf(cfg *pb.ModelConfig) []declared {
	var all []declared
	for i, in := range cfg.GetInput() {
		all = append(all, declared{
			kind: "input", path: index("input", i), name: in.GetName(),
			dataType: &in.DataType, dims: &in.Dims, reshape: &in.Reshape,
			isShapeTensor: in.GetIsShapeTensor(), isRagged: in.GetAllowRaggedBatch(), isOptional: in.GetOptional(),
		})
	}
	for i, out := range cfg.GetOutput() {
		all = append(all, declared{
			kind: "output", path: index("output", i), name: out.GetName(),
			dataType: &out.DataType, dims: &out.Dims, reshape: &out.Reshape,
			isShapeTensor: out.GetIsShapeTensor(),
		})
	}
	return all
}

// formatDims writes dimensions as a configuration does.
func formatDims(dims []int64) string {
	if len(dims) == 0 {
		return "[ ]"
	}
	words := make([]string, len(dims))
	for i, dim := range dims {
		words[i] = strconv.FormatInt(dim, 10)
	}
	return "[ " + strings.Join(words, ", ") + " ]"
}

// checkTensors checks each input and output on its own.
func (c *completion) checkTensors() error {
	seen := map[string]string{}
	for _, t := range tensorsOf(c.cfg) {
		if t.name == "" {
			return c.errorf(t.path, "an %s has no name", t.kind)
		}
		if first, ok := seen[t.kind+t.name]; ok {
			return c.errorf(t.path+".name", "%v is declared twice, first at %s; keep one", t, c.locate(first+".name"))
		}
		seen[t.kind+t.name] = t.path
		// A misspelt name is why auto-complete left a type or dims missing.
		if _, ok := findSpec(c.specsFor(t), t.name); c.desc.isKnown() && !ok {
			return c.unknownName(t.path+".name", "name: %q", "the model", t.kind, t.name, specNames(c.specsFor(t)))
		}
		if err := c.checkTensor(t); err != nil {
			return err
		}
	}
	for i, in := range c.cfg.GetInput() {
		if in.GetFormat() != pb.ModelInput_FORMAT_NONE && len(in.GetDims()) != 3 {
			return c.errorf(index("input", i)+".format", "input %s has %v, which needs 3 dims, not %s; remove the format or correct the dims", infer.Quote(in.GetName()), in.GetFormat(), formatDims(in.GetDims()))
		}
	}
	for i, out := range c.cfg.GetOutput() {
		if file := out.GetLabelFilename(); file != "" {
			if err := checkLocal(file); err != nil {
				return c.errorf(index("output", i)+".label_filename", "label_filename %w", err)
			}
		}
	}
	return nil
}

func (c *completion) checkTensor(t declared) error {
	if *t.dataType == pb.DataType_TYPE_INVALID {
		example := pb.DataType_TYPE_FP32
		if spec, ok := findSpec(c.specsFor(t), t.name); ok {
			example = pb.DataType(spec.Type)
		}
		return c.errorf(t.path+".data_type", "%v has no data_type; add a line such as: data_type: %v", t, example)
	}
	if len(*t.dims) == 0 {
		return c.errorf(t.path+".dims", "%v has no dims; a scalar is written as: %s", t, scalarDims)
	}
	if err := c.checkDims(t.path+".dims", "dims", t, *t.dims); err != nil {
		return err
	}
	if *t.reshape == nil {
		return nil
	}
	shape := (*t.reshape).GetShape()
	if err := c.checkDims(t.path+".reshape.shape", "shape", t, shape); err != nil {
		return err
	}
	if !slices.Equal(fixedRuns(*t.dims), fixedRuns(shape)) {
		return c.errorf(t.path+".reshape", "%v cannot be reshaped from %s to %s; the two need the same number of -1s, and the same number of elements around each", t, formatDims(*t.dims), formatDims(shape))
	}
	return nil
}

const scalarDims = "dims: [ 1 ] reshape { shape: [ ] }"

func (c *completion) checkDims(path, field string, t declared, dims []int64) error {
	if len(dims) >= tensor.MaxRank {
		return c.errorf(path, "%v has %d dimensions, and the limit is %d", t, len(dims), tensor.MaxRank-1)
	}
	if valid := withVariables(dims); !slices.Equal(dims, valid) {
		return c.fixf(path, field+": "+formatDims(valid), "a dimension of %v must be at least 1, or -1 for any size", t)
	}
	fixed := slices.DeleteFunc(slices.Clone(dims), func(dim int64) bool { return dim == tensor.Variable })
	if _, ok := tensor.Shape(fixed).Elements(); !ok {
		return c.errorf(path, "%v has too many elements for any memory: %s", t, formatDims(dims))
	}
	return nil
}

// withVariables returns dims with -1 for each that is not positive.
func withVariables(dims []int64) []int64 {
	valid := slices.Clone(dims)
	for i, dim := range valid {
		if dim < 1 {
			valid[i] = tensor.Variable
		}
	}
	return valid
}

// fixedRuns returns the products of the dimensions before, between and after the
// variable ones. A reshape is possible when they are the same on both sides.
func fixedRuns(dims []int64) []int64 {
	runs := []int64{1}
	for _, dim := range dims {
		if dim == tensor.Variable {
			runs = append(runs, 1)
		} else {
			runs[len(runs)-1] *= dim
		}
	}
	return runs
}

func (c *completion) inputNames() []string {
	names := make([]string, len(c.cfg.GetInput()))
	for i, in := range c.cfg.GetInput() {
		names[i] = in.GetName()
	}
	return names
}

func (c *completion) isBatchInput(name string) bool {
	return slices.ContainsFunc(c.cfg.GetBatchInput(), func(b *pb.BatchInput) bool { return slices.Contains(b.GetTargetName(), name) })
}

func (c *completion) isBatchOutput(t declared) bool {
	return t.kind == "output" &&
		slices.ContainsFunc(c.cfg.GetBatchOutput(), func(b *pb.BatchOutput) bool { return slices.Contains(b.GetTargetName(), t.name) })
}

func (c *completion) checkBatchInputs() error {
	taken := c.inputNames()
	for i, b := range c.cfg.GetBatchInput() {
		path := index("batch_input", i)
		if err := c.checkEnds(path, "batch_input", b.GetSourceInput(), b.GetTargetName()); err != nil {
			return err
		}
		if t := b.GetDataType(); t != pb.DataType_TYPE_INT32 && t != pb.DataType_TYPE_FP32 {
			return c.fixf(path+".data_type", "data_type: TYPE_INT32", "a batch_input is TYPE_INT32 or TYPE_FP32")
		}
		for _, name := range b.GetTargetName() {
			if slices.Contains(taken, name) {
				return c.errorf(path+".target_name", "%s is already an input or the target of a batch_input; the server makes this tensor, so keep only the batch_input", infer.Quote(name))
			}
			taken = append(taken, name)
		}
	}
	return nil
}

func (c *completion) checkBatchOutputs() error {
	var outputs, taken []string
	for _, out := range c.cfg.GetOutput() {
		outputs = append(outputs, out.GetName())
	}
	for i, b := range c.cfg.GetBatchOutput() {
		path := index("batch_output", i)
		if err := c.checkEnds(path, "batch_output", b.GetSourceInput(), b.GetTargetName()); err != nil {
			return err
		}
		for _, name := range b.GetTargetName() {
			if !slices.Contains(outputs, name) {
				return c.unknownName(path+".target_name", listFix("target_name", b.GetTargetName()), "the configuration", "output", name, outputs)
			}
			if slices.Contains(taken, name) {
				return c.errorf(path+".target_name", "output %s is the target of a batch_output twice; keep one", infer.Quote(name))
			}
			taken = append(taken, name)
		}
	}
	return nil
}

// listFix is the format of a corrected list of one name. A longer list has none.
func listFix(field string, names []string) string {
	if len(names) != 1 {
		return ""
	}
	return field + ": %q"
}

func (c *completion) checkEnds(path, block string, sources, targets []string) error {
	switch {
	case len(sources) != 1:
		return c.errorf(path+".source_input", "a %s needs exactly one source_input, and this has %d", block, len(sources))
	case !slices.Contains(c.inputNames(), sources[0]):
		return c.unknownName(path+".source_input", "source_input: %q", "the configuration", "input", sources[0], c.inputNames())
	case len(targets) == 0 || slices.Contains(targets, ""):
		return c.errorf(path+".target_name", "a %s needs a target_name", block)
	}
	return nil
}

// unknownName reports a tensor that its owner lacks. fixFormat, unless empty,
// writes the field with the name that was probably meant.
func (c *completion) unknownName(path, fixFormat, owner, kind, name string, known []string) error {
	cause := fmt.Sprintf("%s has no %s %s", owner, kind, infer.Quote(name))
	meant := spelling.Nearest(name, known)
	if len(known) == 1 {
		meant = known[0]
	}
	switch {
	case len(known) == 0:
		return c.errorf(path, "%s, nor any other", cause)
	case meant == "" || fixFormat == "":
		return c.errorf(path, "%s, only %s", cause, repository.QuoteNames(known))
	default:
		return c.fixf(path, fmt.Sprintf(fixFormat, meant), "%s, only %s", cause, repository.QuoteNames(known))
	}
}
