package sequence

import (
	"encoding/binary"
	"math"
	"slices"

	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// A control is an input that tells the model where a request stands in its sequence.
type control struct {
	tensor.Tensor        // with a flag's value for false
	whenTrue      []byte // nil for CORRID
	kind          pb.ModelSequenceBatching_Control_Kind
}

func newControl(input *pb.ModelSequenceBatching_ControlInput, row tensor.Shape) control {
	spec := input.GetControl()[0]
	c := control{kind: spec.GetKind()}
	c.Name, c.Type, c.Shape = input.GetName(), tensor.DataType(config.ControlType(spec)), slices.Concat(row, tensor.Shape{1})
	// At most one of these has any values, and then two.
	values := slices.Concat(tensor.AsBytes(spec.GetInt32FalseTrue()), tensor.AsBytes(spec.GetFp32FalseTrue()), tensor.AsBytes(spec.GetBoolFalseTrue()))
	half := len(values) / 2
	c.Data, c.whenTrue = values[:half:half], slices.Clip(values[half:])
	return c
}

// input returns the control for a request. The zero place is that of padding.
func (c *control) input(place infer.Sequence) tensor.Tensor {
	t, set := c.Tensor, false
	switch c.kind {
	case pb.ModelSequenceBatching_Control_CONTROL_SEQUENCE_START:
		set = place.Start
	case pb.ModelSequenceBatching_Control_CONTROL_SEQUENCE_END:
		set = place.End
	case pb.ModelSequenceBatching_Control_CONTROL_SEQUENCE_READY:
		set = place.ID != nil
	case pb.ModelSequenceBatching_Control_CONTROL_SEQUENCE_CORRID:
		if c.Type == tensor.Bytes {
			text, _ := place.ID.(string)
			t.Data = tensor.AppendString(nil, text)
		} else {
			number, _ := place.ID.(uint64)
			t.Data = binary.LittleEndian.AppendUint64(nil, number)[:c.Type.Size()]
		}
	}
	if set {
		t.Data = c.whenTrue
	}
	return t
}

// checkID refuses an ID that the model's CORRID control cannot hold.
func (f *Feed) checkID(id any) error {
	at := slices.IndexFunc(f.controls, func(c control) bool { return c.kind == pb.ModelSequenceBatching_Control_CONTROL_SEQUENCE_CORRID })
	if at < 0 {
		return nil
	}
	c := &f.controls[at]
	number, isNumber := id.(uint64)
	if isNumber == (c.Type == tensor.Bytes) {
		given, wanted := tensor.Bytes, "a number"
		if isNumber {
			given, wanted = tensor.Uint64, "a string"
		}
		return infer.Invalidf("sequence batching control %s data-type is '%v', but model %s expects '%v'; send sequence_id as %s",
			infer.Quote(c.Name), given, f.model, c.Type, wanted)
	}
	if limit := largest(c.Type); number > limit {
		return infer.Invalidf("sequence_id %d does not fit control %s of model %s, which is %v; use one of at most %d",
			number, infer.Quote(c.Name), f.model, c.Type, limit)
	}
	return nil
}

func largest(dataType tensor.DataType) uint64 {
	switch dataType {
	case tensor.Int32:
		return math.MaxInt32
	case tensor.Uint32:
		return math.MaxUint32
	case tensor.Int64:
		return math.MaxInt64
	default:
		return math.MaxUint64
	}
}
