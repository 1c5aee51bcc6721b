package config

import (
	"cmp"
	"path/filepath"
	"slices"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// maxInitialStateSize bounds a state's first value, which is kept in memory.
const maxInitialStateSize = 2 << 30

const controlTypes = "a flag's type is set by int32_false_true, fp32_false_true or bool_false_true, and CORRID's by data_type"

var corrIDTypes = []pb.DataType{pb.DataType_TYPE_UINT64, pb.DataType_TYPE_INT64, pb.DataType_TYPE_UINT32, pb.DataType_TYPE_INT32, pb.DataType_TYPE_STRING}

// ControlType returns the type of a control input.
func ControlType(control *pb.ModelSequenceBatching_Control) pb.DataType {
	switch {
	case len(control.GetInt32FalseTrue()) > 0:
		return pb.DataType_TYPE_INT32
	case len(control.GetFp32FalseTrue()) > 0:
		return pb.DataType_TYPE_FP32
	case len(control.GetBoolFalseTrue()) > 0:
		return pb.DataType_TYPE_BOOL
	default:
		return control.GetDataType()
	}
}

// InitialDims returns the dims that a state has at the start of a sequence.
func InitialDims(state *pb.ModelSequenceBatching_State) []int64 {
	if initial := state.GetInitialState(); len(initial) > 0 {
		return initial[0].GetDims()
	}
	return smallest(state.GetDims())
}

func (c *completion) checkControls() error {
	seen := map[pb.ModelSequenceBatching_Control_Kind]string{}
	for i, input := range c.cfg.GetSequenceBatching().GetControlInput() {
		path, name := index("sequence_batching.control_input", i), infer.Quote(input.GetName())
		if count := len(input.GetControl()); count != 1 {
			return c.errorf(path, "control input %s has %d controls, and needs exactly one, such as: control { kind: CONTROL_SEQUENCE_START int32_false_true: [ 0, 1 ] }", name, count)
		}
		control := input.GetControl()[0]
		path += ".control[0]"
		if first, ok := seen[control.GetKind()]; ok {
			return c.errorf(path, "control input %s is a second %v, after the one at %s; keep one", name, control.GetKind(), c.locate(first))
		}
		seen[control.GetKind()] = path
		if err := c.checkControl(path, name, control); err != nil {
			return err
		}
	}
	return nil
}

func (c *completion) checkControl(path, name string, control *pb.ModelSequenceBatching_Control) error {
	kind := control.GetKind()
	ints, floats, bools := len(control.GetInt32FalseTrue()), len(control.GetFp32FalseTrue()), len(control.GetBoolFalseTrue())
	values := ints + floats + bools
	isID := kind == pb.ModelSequenceBatching_Control_CONTROL_SEQUENCE_CORRID
	switch {
	case isID && values > 0:
		return c.errorf(path, "control input %s is %v, which has no false and true values; replace them with a line such as: data_type: TYPE_UINT64", name, kind)
	case isID && !slices.Contains(corrIDTypes, control.GetDataType()):
		return c.fixf(path+".data_type", "data_type: TYPE_UINT64", "control input %s is %v, so its data_type must be one of %v", name, kind, corrIDTypes)
	case isID:
	case values != 2 || max(ints, floats, bools) != 2:
		return c.errorf(path, "control input %s is %v, and needs two values in exactly one of int32_false_true, fp32_false_true and bool_false_true, such as: int32_false_true: [ 0, 1 ]", name, kind)
	case control.GetDataType() != pb.DataType_TYPE_INVALID && control.GetDataType() != ControlType(control):
		c.warnf(path+".data_type", "the data_type of control input %s has no effect: %s", name, controlTypes)
	}
	return nil
}

func (c *completion) checkState(path string, state *pb.ModelSequenceBatching_State) error {
	t := declared{kind: "state", name: state.GetInputName()}
	if state.GetDataType() == pb.DataType_TYPE_INVALID {
		return c.errorf(path+".data_type", "%v has no data_type; add a line such as: data_type: TYPE_FP32", t)
	}
	if err := c.checkDims(path+".dims", "dims", t, state.GetDims()); err != nil {
		return err
	}
	for _, output := range c.cfg.GetOutput() {
		if output.GetName() == state.GetOutputName() && output.GetDataType() != state.GetDataType() {
			return c.errorf(path+".data_type", "%v is %v, but its output %s is declared %v; make them agree", t, state.GetDataType(), infer.Quote(output.GetName()), output.GetDataType())
		}
	}
	switch initial := state.GetInitialState(); len(initial) {
	case 0:
	case 1:
		if err := c.checkInitialState(path+".initial_state[0]", t, state, initial[0]); err != nil {
			return err
		}
	default:
		return c.errorf(path+".initial_state[1]", "%v has %d initial_state blocks; keep one", t, len(initial))
	}
	// An empty BYTES element still has its length.
	elementSize := int64(cmp.Or(tensor.DataType(state.GetDataType()).Size(), 4))
	if elements, ok := tensor.Shape(InitialDims(state)).Elements(); !ok || elements > maxInitialStateSize/elementSize {
		return c.errorf(path, "%v starts above the limit of %d bytes; use smaller dims", t, int64(maxInitialStateSize))
	}
	return nil
}

func (c *completion) checkInitialState(path string, t declared, state *pb.ModelSequenceBatching_State, initial *pb.ModelSequenceBatching_InitialState) error {
	dims := tensor.Shape(initial.GetDims())
	switch {
	case initial.GetDataType() != state.GetDataType():
		return c.fixf(path+".data_type", "data_type: "+state.GetDataType().String(), "the initial_state of %v is %v, but the state is %v", t, initial.GetDataType(), state.GetDataType())
	case !dims.Fits(state.GetDims()) || slices.ContainsFunc(dims, func(dim int64) bool { return dim < 0 }):
		return c.fixf(path+".dims", "dims: "+formatDims(smallest(state.GetDims())), "the initial_state of %v has dims %s, but needs real sizes that fit the state's dims, %s", t, formatDims(dims), formatDims(state.GetDims()))
	case initial.GetStateData() == nil:
		return c.errorf(path, "the initial_state of %v has no data; add zero_data: true or data_file", t)
	}
	if file, ok := initial.GetStateData().(*pb.ModelSequenceBatching_InitialState_DataFile); ok {
		if name := file.DataFile; name == "" || filepath.IsAbs(name) || checkLocal(filepath.Join("initial_state", name)) != nil {
			return c.errorf(path+".data_file", "data_file %w", checkLocal(name))
		}
	}
	return nil
}
