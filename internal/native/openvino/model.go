package openvino

import (
	"slices"
	"unsafe"

	"neso/internal/tensor"
)

// A Model is a graph that has been read, and can be changed until it is compiled.
type Model struct {
	lib    *Library
	handle handle
}

// A Port is an input or an output.
type Port struct {
	// Name is empty if the model gives none.
	Name string
	// Type is Invalid for one that the protocol lacks.
	Type tensor.DataType
	// Shape has Variable for a dimension that is not fixed, even if it is bounded.
	Shape   tensor.Shape
	AnyRank bool
}

// Close frees the model.
func (m *Model) Close() { m.lib.invoke(freeModel, m.handle) }

// Inputs lists the inputs. Their order is the same in the compiled model.
func (m *Model) Inputs() ([]Port, error) { return m.ports(countInputs, getInput) }

// Outputs lists the outputs, likewise.
func (m *Model) Outputs() ([]Port, error) { return m.ports(countOutputs, getOutput) }

func (m *Model) ports(count, get function) ([]Port, error) {
	var size uintptr
	if err := m.lib.call(count, m.handle, uintptr(unsafe.Pointer(&size))); err != nil {
		return nil, err
	}
	ports := make([]Port, size)
	for i := range size {
		if err := m.readPort(&ports[i], get, i); err != nil {
			return nil, err
		}
	}
	return ports, nil
}

func (m *Model) readPort(p *Port, get function, index uintptr) error {
	l := m.lib
	var port, name uintptr
	if err := l.call(get, m.handle, index, uintptr(unsafe.Pointer(&port))); err != nil {
		return err
	}
	defer l.invoke(freePort, port)
	if l.call(getPortName, port, uintptr(unsafe.Pointer(&name))) == nil {
		p.Name = l.takeText(name)
	}

	var elementType uint32
	if err := l.call(getPortType, port, uintptr(unsafe.Pointer(&elementType))); err != nil {
		return err
	}
	p.Type = tensor.DataType(max(slices.Index(elementTypes[:], uintptr(elementType)), 0))

	var partial partialShape
	if err := l.call(getPortShape, port, uintptr(unsafe.Pointer(&partial))); err != nil {
		return err
	}
	if p.AnyRank = partial.rank.size() == tensor.Variable; !p.AnyRank {
		for _, d := range unsafe.Slice(partial.dims, partial.rank.size()) {
			p.Shape = append(p.Shape, d.size())
		}
	}
	l.invoke(freePartialShape, uintptr(unsafe.Pointer(&partial)))
	return nil
}

func (d dimension) size() int64 {
	if d.min != d.max {
		return tensor.Variable
	}
	return d.min
}

// Reshape gives new shapes to some inputs, by index. The other tensors follow.
// After an error the model is as it was.
func (m *Model) Reshape(shapes map[int]tensor.Shape) error {
	if len(shapes) == 0 {
		return nil
	}
	var indexes []uintptr
	var partials []partialShape
	for index, sizes := range shapes {
		dims := make([]dimension, len(sizes), len(sizes)+1) // so that even a scalar's have an address
		for axis, size := range sizes {
			dims[axis] = dimension{size, size}
		}
		rank := int64(len(sizes))
		indexes, partials = append(indexes, uintptr(index)), append(partials, partialShape{dimension{rank, rank}, unsafe.SliceData(dims)})
	}
	return m.lib.call(reshapeModel, m.handle, uintptr(unsafe.Pointer(&indexes[0])), uintptr(unsafe.Pointer(&partials[0])), uintptr(len(indexes)))
}

// An end is the calls that lead to the tensors at one end of a model.
type end struct{ getInfo, freeInfo, getTensorInfo, freeTensorInfo, setType function }

var (
	inputEnd  = end{getInputInfo, freeInputInfo, getInputTensorInfo, freeInputTensorInfo, setInputType}
	outputEnd = end{getOutputInfo, freeOutputInfo, getOutputTensorInfo, freeOutputTensorInfo, setOutputType}
)

// Retype adds conversions to the graph, so that some inputs and outputs, by index, have other types.
func (m *Model) Retype(inputs, outputs map[int]tensor.DataType) error {
	if len(inputs)+len(outputs) == 0 {
		return nil
	}
	l := m.lib
	var processor, built handle
	if err := l.call(createProcessor, m.handle, uintptr(unsafe.Pointer(&processor))); err != nil {
		return err
	}
	defer l.invoke(freeProcessor, processor)
	for e, types := range map[end]map[int]tensor.DataType{inputEnd: inputs, outputEnd: outputs} {
		for index, dataType := range types {
			if err := e.retype(l, processor, index, dataType); err != nil {
				return err
			}
		}
	}
	if err := l.call(buildProcessor, processor, uintptr(unsafe.Pointer(&built))); err != nil {
		return err
	}
	m.Close()
	m.handle = built
	return nil
}

func (e end) retype(l *Library, processor handle, index int, dataType tensor.DataType) error {
	var info, tensorInfo handle
	if err := l.call(e.getInfo, processor, uintptr(index), uintptr(unsafe.Pointer(&info))); err != nil {
		return err
	}
	defer l.invoke(e.freeInfo, info)
	if err := l.call(e.getTensorInfo, info, uintptr(unsafe.Pointer(&tensorInfo))); err != nil {
		return err
	}
	defer l.invoke(e.freeTensorInfo, tensorInfo)
	return l.call(e.setType, tensorInfo, elementTypes[dataType])
}
