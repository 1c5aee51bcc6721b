package config

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"google.golang.org/protobuf/proto"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// A completion is one attempt to make a draft whole.
type completion struct {
	*source
	draft    *Draft
	cfg      *pb.ModelConfig // a copy of the draft's
	desc     Description
	warnings []string
}

// Complete returns a copy of a resolved draft that is filled in from the model's
// description, checked against it, and valid. It may be called concurrently.
func (d *Draft) Complete(desc Description, opts Options) (cfg *pb.ModelConfig, warnings []string, err error) {
	if d, err = d.amend(desc.Amended, opts); err != nil {
		return nil, nil, err
	}
	if d, err = d.fitSelfBatching(desc, opts); err != nil {
		return nil, nil, err
	}
	c, err := d.settleTensors(desc, opts)
	if err != nil {
		return nil, nil, err
	}
	completeGroups := func() error { return c.completeInstanceGroups(opts) }
	steps := []func() error{c.completeBatcher, c.completeSequences, completeGroups, c.checkMetricTags}
	if c.cfg.GetEnsembleScheduling() != nil {
		steps = []func() error{c.completeEnsemble, c.checkMetricTags}
	}
	for _, step := range append(steps, c.checkLatencyTarget) {
		if err := step(); err != nil {
			return nil, nil, err
		}
	}
	if err := c.checkPadding(); err != nil {
		return nil, nil, err
	}
	if c.cfg.GetEnsembleScheduling() == nil {
		c.completePinnedMemory()
	}
	c.warnOfIdleFields(opts)
	c.warnOfIdleCache(opts)
	c.warnOfSwitchedFields(opts)
	c.warnOfBatchStrategy(opts)
	c.warnOfMissingVersions()
	return c.cfg, c.warnings, nil
}

// settleTensors decides on max_batch_size, and completes the tensors to suit.
func (d *Draft) settleTensors(desc Description, opts Options) (*completion, error) {
	infersBatching := opts.AutoComplete && !d.declaresTensors() && desc.takesBatches()
	if desc.DefaultMaxBatchSize != nil {
		opts.DefaultMaxBatchSize = *desc.DefaultMaxBatchSize
	}
	sizes := []int32{d.cfg.GetMaxBatchSize()}
	if inferred := opts.DefaultMaxBatchSize; infersBatching && sizes[0] == 0 && inferred > 0 {
		// Triton cannot tell a written 0 from none, and always infers. Repositories
		// rely on that, so each reading stands in when the other does not fit.
		sizes = []int32{inferred, 0}
		if d.has("max_batch_size") {
			slices.Reverse(sizes)
		}
	}
	var firstErr error
	for _, size := range sizes {
		c := &completion{source: &d.source, draft: d, cfg: proto.CloneOf(d.cfg), desc: desc, warnings: slices.Clone(d.warnings)}
		c.cfg.MaxBatchSize = size
		if infersBatching && size > 1 && c.cfg.GetSchedulingChoice() == nil {
			c.cfg.SchedulingChoice = &pb.ModelConfig_DynamicBatching{DynamicBatching: &pb.ModelDynamicBatching{}}
		}
		if firstErr != nil && size > 0 {
			c.warnf("max_batch_size", "max_batch_size is taken as %d, since the rest of the configuration fits only a model that batches", size)
		}
		if opts.AutoComplete {
			c.completeTensors()
		}
		err := c.checkShapes()
		if err == nil {
			return c, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return nil, firstErr
}

// checkShapes makes every check that tells a model that batches from one that
// does not.
func (c *completion) checkShapes() error {
	if size := c.cfg.GetMaxBatchSize(); size < 0 {
		return c.fixf("max_batch_size", "max_batch_size: 0", "max_batch_size is %d, but must be positive, or 0 for a model that takes no batches", size)
	}
	for _, check := range []func() error{c.checkTensors, c.checkBatchInputs, c.checkBatchOutputs, c.checkSequenceTensors, c.checkSignature, c.checkPreferredSizes, c.checkWarmup} {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

func (c *completion) warnf(path, format string, args ...any) {
	c.warnings = append(c.warnings, c.locate(path)+": "+fmt.Sprintf(format, args...))
}

// declaresTensors reports whether both inputs and outputs are written in full.
// Triton then infers nothing, so a missing max_batch_size means 0.
func (d *Draft) declaresTensors() bool {
	return len(d.cfg.GetInput())+len(d.cfg.GetBatchInput()) > 0 && len(d.cfg.GetOutput()) > 0 &&
		!slices.ContainsFunc(tensorsOf(d.cfg), func(t declared) bool {
			return len(*t.dims) == 0 || *t.dataType == pb.DataType_TYPE_INVALID
		})
}

func (desc Description) isKnown() bool { return len(desc.Inputs)+len(desc.Outputs) > 0 }

// takesBatches reports whether every tensor begins with a variable dimension.
func (desc Description) takesBatches() bool {
	return desc.isKnown() && !slices.ContainsFunc(slices.Concat(desc.Inputs, desc.Outputs), func(spec TensorSpec) bool {
		return !spec.Optional && !spec.hasBatchDimension()
	})
}

func (spec TensorSpec) hasBatchDimension() bool {
	return len(spec.Shape) > 0 && spec.Shape[0] == tensor.Variable
}

// completeTensors lists the model's inputs if none is written, likewise its
// outputs, and gives each entry the type and dims that it lacks.
func (c *completion) completeTensors() {
	if len(c.cfg.GetInput()) == 0 {
		for _, spec := range c.desc.Inputs {
			if !spec.Optional && !c.isMadeByServer(spec.Name) {
				c.cfg.Input = append(c.cfg.Input, &pb.ModelInput{Name: spec.Name})
			}
		}
	}
	if len(c.cfg.GetOutput()) == 0 {
		for _, spec := range c.desc.Outputs {
			if !c.isStateOutput(spec.Name) {
				c.cfg.Output = append(c.cfg.Output, &pb.ModelOutput{Name: spec.Name})
			}
		}
	}
	for _, t := range tensorsOf(c.cfg) {
		spec, ok := findSpec(c.specsFor(t), t.name)
		if !ok {
			continue
		}
		if *t.dataType == pb.DataType_TYPE_INVALID {
			*t.dataType = pb.DataType(spec.Type)
		}
		switch {
		case len(*t.dims) > 0:
		case t.isRagged || c.isBatchOutput(t):
			*t.dims = []int64{tensor.Variable}
		case spec.AnyRank:
			*t.dims = []int64{tensor.Variable}
			c.warnf(t.path, "the model gives no shape for %v, so its dims are taken as [ -1 ]; declare them if it has more dimensions", t)
		default:
			*t.dims = slices.Clone(c.dimsOf(t, spec))
			if len(*t.dims) == 0 {
				*t.dims, *t.reshape = []int64{1}, &pb.ModelTensorReshape{}
			}
		}
	}
}

// completePinnedMemory adds the defaults that Triton reports for all but ensembles.
func (c *completion) completePinnedMemory() {
	if c.cfg.GetOptimization() == nil {
		c.cfg.Optimization = &pb.ModelOptimizationPolicy{}
	}
	policy := c.cfg.GetOptimization()
	if policy.GetInputPinnedMemory() == nil {
		policy.InputPinnedMemory = &pb.ModelOptimizationPolicy_PinnedMemoryBuffer{Enable: true}
	}
	if policy.GetOutputPinnedMemory() == nil {
		policy.OutputPinnedMemory = &pb.ModelOptimizationPolicy_PinnedMemoryBuffer{Enable: true}
	}
}

func (c *completion) warnOfMissingVersions() {
	for _, version := range c.cfg.GetVersionPolicy().GetSpecific().GetVersions() {
		if dir := c.draft.versionDir(version); !isDir(dir) {
			c.warnf("version_policy.specific.versions", "version %d is not served, as there is no folder %s", version, infer.Quote(dir))
		}
	}
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
