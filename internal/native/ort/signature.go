package ort

import (
	"errors"
	"unsafe"

	"neso/internal/tensor"

	"neso/internal/native/libc"
)

// elementTypes maps our types to ONNXTensorElementDataType.
var elementTypes = [...]int32{
	tensor.FP32: 1, tensor.Uint8: 2, tensor.Int8: 3, tensor.Uint16: 4, tensor.Int16: 5,
	tensor.Int32: 6, tensor.Int64: 7, tensor.Bytes: 8, tensor.Bool: 9, tensor.FP16: 10,
	tensor.FP64: 11, tensor.Uint32: 12, tensor.Uint64: 13, tensor.BF16: 16,
}

func dataType(elementType int32) tensor.DataType {
	for ours, theirs := range elementTypes {
		if theirs == elementType {
			return tensor.DataType(ours)
		}
	}
	return tensor.Invalid
}

// A Port is an input or output of a model.
type Port struct {
	Name string
	// Type is Invalid for what is not a tensor, or not one that the protocol carries.
	Type  tensor.DataType
	Shape tensor.Shape
	// AnyRank is set if the model declares no shape.
	AnyRank bool
	// Optional is set for a port that may hold nothing, and an input with a default.
	Optional bool
}

// Inputs lists the model's inputs, with those that have a default last.
func (s *Session) Inputs() ([]Port, error) {
	required, err := s.ports(sessionGetInputCount, sessionGetInputName, sessionGetInputTypeInfo)
	if err != nil {
		return nil, err
	}
	defaulted, err := s.ports(sessionGetOverridableInitializerCount,
		sessionGetOverridableInitializerName, sessionGetOverridableInitializerTypeInfo)
	for i := range defaulted {
		defaulted[i].Optional = true
	}
	return append(required, defaulted...), err
}

// Outputs lists the model's outputs.
func (s *Session) Outputs() ([]Port, error) {
	return s.ports(sessionGetOutputCount, sessionGetOutputName, sessionGetOutputTypeInfo)
}

func (s *Session) ports(getCount, getName, getType function) ([]Port, error) {
	a := s.env.api
	var count uintptr
	if err := a.call(getCount, s.handle, uintptr(unsafe.Pointer(&count))); err != nil {
		return nil, err
	}
	ports := make([]Port, count)
	for i := range count {
		var name, typeInfo handle
		if err := a.call(getName, s.handle, i, s.env.allocator, uintptr(unsafe.Pointer(&name))); err != nil {
			return nil, err
		}
		ports[i].Name = libc.GoString(name)
		if err := errors.Join(
			a.call(allocatorFree, s.env.allocator, name),
			a.call(getType, s.handle, i, uintptr(unsafe.Pointer(&typeInfo))),
		); err != nil {
			return nil, err
		}
		if err := a.describe(&ports[i], typeInfo); err != nil {
			return nil, err
		}
	}
	return ports, nil
}

// describe fills in a port's type and shape, and releases typeInfo.
func (a *api) describe(port *Port, typeInfo handle) error {
	defer a.invoke(releaseTypeInfo, typeInfo)
	var kind int32
	if err := a.call(getOnnxTypeFromTypeInfo, typeInfo, uintptr(unsafe.Pointer(&kind))); err != nil {
		return err
	}
	switch kind {
	case ONNX_TYPE_TENSOR:
		return a.describeTensor(port, typeInfo)
	case ONNX_TYPE_OPTIONAL:
		port.Optional = true
		var optional, contained handle
		if err := a.call(castTypeInfoToOptionalTypeInfo, typeInfo, uintptr(unsafe.Pointer(&optional))); err != nil {
			return err
		}
		if err := a.call(getOptionalContainedTypeInfo, optional, uintptr(unsafe.Pointer(&contained))); err != nil {
			return err
		}
		return a.describe(port, contained)
	default:
		return nil
	}
}

func (a *api) describeTensor(port *Port, typeInfo handle) error {
	var info handle // part of typeInfo, and freed with it
	if err := a.call(castTypeInfoToTensorInfo, typeInfo, uintptr(unsafe.Pointer(&info))); err != nil {
		return err
	}
	var elementType int32
	var rank uintptr
	if err := errors.Join(
		a.call(getTensorElementType, info, uintptr(unsafe.Pointer(&elementType))),
		a.call(getDimensionsCount, info, uintptr(unsafe.Pointer(&rank))),
	); err != nil {
		return err
	}
	port.Type = dataType(elementType)
	port.AnyRank = uint8(a.invoke(tensorTypeAndShape_HasShape, info)) == 0
	port.Shape = make(tensor.Shape, rank)
	return a.call(getDimensions, info, uintptr(unsafe.Pointer(unsafe.SliceData(port.Shape))), rank)
}
