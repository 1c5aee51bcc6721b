package config

import (
	"fmt"
	"slices"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

const defaultSequenceIdleMicroseconds = 1_000_000

// A fedTensor is one that passes between the server and a sequence model, unseen by
// clients: a control input, or either end of a state.
type fedTensor struct {
	role           string // "control input", "state input" or "state output"
	path           string // of its block
	nameField      string
	name           string
	dataType       pb.DataType
	dims           []int64
	isModelsOutput bool
}

func (t fedTensor) String() string { return t.role + " " + infer.Quote(t.name) }

func (c *completion) fedTensors() []fedTensor {
	var all []fedTensor
	for i, input := range c.cfg.GetSequenceBatching().GetControlInput() {
		t := fedTensor{role: "control input", path: index("sequence_batching.control_input", i), nameField: "name", name: input.GetName(), dims: []int64{1}}
		if controls := input.GetControl(); len(controls) > 0 {
			t.dataType = ControlType(controls[0])
		}
		all = append(all, t)
	}
	for i, state := range c.cfg.GetSequenceBatching().GetState() {
		path := index("sequence_batching.state", i)
		all = append(all,
			fedTensor{"state input", path, "input_name", state.GetInputName(), state.GetDataType(), state.GetDims(), false},
			fedTensor{"state output", path, "output_name", state.GetOutputName(), state.GetDataType(), state.GetDims(), true})
	}
	return all
}

// fedInput finds the control or state input of a name.
func (c *completion) fedInput(name string) (fedTensor, bool) {
	for _, t := range c.fedTensors() {
		if t.name == name && !t.isModelsOutput {
			return t, true
		}
	}
	return fedTensor{}, false
}

// isMadeByServer reports whether a model's input is one that no client sends.
func (c *completion) isMadeByServer(name string) bool {
	_, fed := c.fedInput(name)
	return fed || c.isBatchInput(name)
}

func (c *completion) isStateOutput(name string) bool {
	return slices.ContainsFunc(c.fedTensors(), func(t fedTensor) bool { return t.name == name && t.isModelsOutput })
}

// checkSequenceTensors checks the controls and states, each alone, against the
// other tensors, and against the model.
func (c *completion) checkSequenceTensors() error {
	if err := c.checkControls(); err != nil {
		return err
	}
	// Triton has room for one under input too, if no client need send it.
	c.cfg.Input = slices.DeleteFunc(c.cfg.Input, func(input *pb.ModelInput) bool {
		t, fed := c.fedInput(input.GetName())
		if fed = fed && input.GetOptional(); fed {
			c.warnf(t.path, "%v is also declared as an optional input, which has no effect: the server makes this tensor", t)
		}
		return fed
	})
	all := c.fedTensors()
	for i, t := range all {
		path := t.path + "." + t.nameField
		first := slices.IndexFunc(all[:i], func(other fedTensor) bool { return other.name == t.name && other.isModelsOutput == t.isModelsOutput })
		switch {
		case t.name == "":
			return c.errorf(t.path, "a %s has no name; add %s", t.role, t.nameField)
		case first >= 0:
			return c.errorf(path, "%v has the name of the %s at %s; rename one", t, all[first].role, c.locate(all[first].path))
		case !t.isModelsOutput && (slices.Contains(c.inputNames(), t.name) || c.isBatchInput(t.name)):
			return c.errorf(path, "%v is also declared as an input; the server makes this tensor, so keep it only in sequence_batching", t)
		}
	}
	for i, state := range c.cfg.GetSequenceBatching().GetState() {
		if err := c.checkState(index("sequence_batching.state", i), state); err != nil {
			return err
		}
	}
	for _, t := range all {
		if err := c.checkFedAgainstModel(t); err != nil {
			return err
		}
	}
	return nil
}

func (c *completion) checkFedAgainstModel(t fedTensor) error {
	if !c.desc.isKnown() {
		return nil
	}
	kind, specs := "input", c.desc.Inputs
	if t.isModelsOutput {
		kind, specs = "output", c.desc.Outputs
	}
	spec, ok := findSpec(specs, t.name)
	if !ok {
		return c.unknownName(t.path+"."+t.nameField, t.nameField+": %q", "the model", kind, t.name, specNames(specs))
	}
	isControl, wantType, wantDims := t.nameField == "name", pb.DataType(spec.Type), c.dimsOf(declared{}, spec)
	switch {
	case t.dataType != wantType && isControl:
		return c.errorf(t.path+".control[0]", "%v is declared %v, but is %v in the model; %s", t, t.dataType, wantType, controlTypes)
	case t.dataType != wantType:
		return c.fixf(t.path+".data_type", "data_type: "+wantType.String(), "%v is declared %v, but is %v in the model", t, t.dataType, wantType)
	case spec.AnyRank:
		return nil
	case c.cfg.GetMaxBatchSize() > 0 && !spec.hasBatchDimension():
		return c.fixf("max_batch_size", "max_batch_size: 0", "%v has shape %v in the model, with no variable first dimension to batch along; export the model with one, or turn batching off", t, spec.Shape)
	case tensor.Shape(t.dims).Fits(wantDims):
		return nil
	case isControl:
		return c.errorf(t.path, "%v has shape %v in the model; export it as [-1,1] for a model that batches, and as [1] with max_batch_size: 0", t, spec.Shape)
	default:
		return c.fixf(t.path+".dims", "dims: "+formatDims(wantDims), "%v is declared %s, but has shape %v in the model", t, formatDims(t.dims), spec.Shape)
	}
}

// completeSequences checks the strategy, and adds the defaults that Triton reports.
func (c *completion) completeSequences() error {
	batching := c.cfg.GetSequenceBatching()
	if batching == nil {
		return nil
	}
	if batching.GetMaxSequenceIdleMicroseconds() == 0 {
		batching.MaxSequenceIdleMicroseconds = defaultSequenceIdleMicroseconds
	}
	for i, state := range batching.GetState() {
		path := index("sequence_batching.state", i)
		if state.GetUseSameBufferForInputOutput() {
			c.warnf(path+".use_same_buffer_for_input_output", "use_same_buffer_for_input_output has no effect: a state has two buffers, so that a failed request cannot spoil it")
		}
		if state.GetUseGrowableMemory() {
			c.warnf(path+".use_growable_memory", "use_growable_memory has no effect: state is kept on the host, where any may grow")
		}
	}
	if oldest := batching.GetOldest(); oldest != nil {
		return c.completeOldest(oldest)
	}
	return c.checkDirect(batching.GetDirect())
}

func (c *completion) completeOldest(oldest *pb.ModelSequenceBatching_StrategyOldest) error {
	const path = "sequence_batching.oldest"
	limit := c.cfg.GetMaxBatchSize()
	if candidates := oldest.GetMaxCandidateSequences(); candidates < 0 {
		return c.fixf(path+".max_candidate_sequences", fmt.Sprintf("max_candidate_sequences: %d", max(limit, 1)), "max_candidate_sequences is %d, but counts the sequences on an instance", candidates)
	}
	if len(oldest.GetPreferredBatchSize()) == 0 && limit > 0 {
		oldest.PreferredBatchSize = []int32{limit}
	}
	if limit <= 1 && oldest.GetMaxQueueDelayMicroseconds() > 0 {
		c.warnf(path+".max_queue_delay_microseconds", "max_queue_delay_microseconds has no effect while max_batch_size is %d", limit)
	}
	return nil
}

func (c *completion) checkDirect(direct *pb.ModelSequenceBatching_StrategyDirect) error {
	const path = "sequence_batching.direct"
	utilization := direct.GetMinimumSlotUtilization()
	if inRange := utilization >= 0 && utilization <= 1; !inRange {
		return c.fixf(path+".minimum_slot_utilization", "minimum_slot_utilization: 1", "minimum_slot_utilization is %v, but must be between 0 and 1", utilization)
	}
	if (utilization > 0) != (direct.GetMaxQueueDelayMicroseconds() > 0) {
		c.warnf(path, "minimum_slot_utilization and max_queue_delay_microseconds have no effect unless both are set")
	}
	return nil
}
