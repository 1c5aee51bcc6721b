package openvino

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	ov "neso/internal/native/openvino"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// A fitting says how a graph is changed to suit its configuration before it is compiled.
type fitting struct {
	// reshape gives the inputs the configuration's dims.
	reshape bool
	// fixBatch compiles for exactly max_batch_size rows, and pad fills a smaller batch up to that.
	fixBatch, pad bool
}

// apply changes the graph, and returns its ports as they then are.
func (f fitting) apply(graph *ov.Model, cfg *pb.ModelConfig) (ports, error) {
	p, err := portsOf(graph)
	if err != nil {
		return p, err
	}
	if err := graph.Retype(otherTypes(p.Inputs, cfg.GetInput()), otherTypes(p.Outputs, cfg.GetOutput())); err != nil {
		return p, fmt.Errorf("its tensors cannot be converted to the configuration's types: %w; give each data_type as it is in the model", err)
	}
	rows := int64(cfg.GetMaxBatchSize())
	var variableErr error
	if rows == 0 || !f.fixBatch {
		shapes := f.shapes(p.Inputs, cfg, tensor.Variable)
		fitted, err := reshaped(graph, shapes)
		switch {
		case rows == 0 && err != nil:
			return p, fmt.Errorf("it cannot be reshaped to the configuration's dims: %w; correct them, or remove RESHAPE_IO_LAYERS", err)
		case rows == 0, err == nil && (len(shapes) == 0 || fitted.outputsBeginWith(cfg, tensor.Variable)):
			return fitted, err
		}
		variableErr = err
	}

	// A graph may have its batch size among its constants.
	if p, err = portsOf(graph); err == nil {
		p, err = reshaped(graph, f.shapes(p.Inputs, cfg, rows))
	}
	if err == nil && !p.outputsBeginWith(cfg, rows) {
		err = errors.New("the first dimension of an output does not follow that of the inputs")
	}
	if err != nil {
		return p, fmt.Errorf("it cannot be reshaped for batches of %d: %w; export it with a dynamic first dimension, or set max_batch_size to 0 and give whole shapes in dims",
			rows, cmp.Or(variableErr, err))
	}
	p.Rows = rows
	return p, nil
}

func reshaped(graph *ov.Model, shapes map[int]tensor.Shape) (ports, error) {
	if err := graph.Reshape(shapes); err != nil {
		return ports{}, err
	}
	return portsOf(graph)
}

// A declaration is an input or output of a configuration.
type declaration interface {
	GetName() string
	GetDataType() pb.DataType
}

func find[D declaration](declared []D, name string) (none D) {
	if i := slices.IndexFunc(declared, func(d D) bool { return d.GetName() == name }); i >= 0 {
		return declared[i]
	}
	return none
}

// otherTypes lists the ports that are declared with another type. As in Triton they are
// converted, except to and from strings, which the check of the configuration refuses.
func otherTypes[D declaration](list []ov.Port, declared []D) map[int]tensor.DataType {
	types := map[int]tensor.DataType{}
	for i, port := range list {
		wanted := tensor.DataType(find(declared, port.Name).GetDataType())
		if wanted.Valid() && wanted != port.Type && wanted != tensor.Bytes && port.Type != tensor.Bytes {
			types[i] = wanted
		}
	}
	return types
}

// shapes lists the inputs whose shapes must change. batch counts only if the model batches.
func (f fitting) shapes(inputs []ov.Port, cfg *pb.ModelConfig, batch int64) map[int]tensor.Shape {
	shapes := map[int]tensor.Shape{}
	for i, port := range inputs {
		declared := find(cfg.GetInput(), port.Name)
		batched := cfg.GetMaxBatchSize() > 0 && !declared.GetIsShapeTensor()
		if batched && declared.GetAllowRaggedBatch() {
			continue
		}
		shape := slices.Clone(port.Shape)
		if f.reshape && len(declared.GetDims()) > 0 {
			if shape = declared.GetDims(); declared.GetReshape() != nil {
				shape = declared.GetReshape().GetShape()
			}
			if batched {
				shape = append(tensor.Shape{batch}, shape...)
			}
		} else if batched && len(shape) > 0 {
			shape[0] = batch
		}
		if !slices.Equal(shape, port.Shape) {
			shapes[i] = shape
		}
	}
	return shapes
}

// outputsBeginWith reports whether the outputs in use may have a batch of that size.
func (p ports) outputsBeginWith(cfg *pb.ModelConfig, batch int64) bool {
	return !slices.ContainsFunc(p.Outputs, func(port ov.Port) bool {
		used := len(cfg.GetOutput()) == 0 || find(cfg.GetOutput(), port.Name) != nil
		return used && len(port.Shape) > 0 && port.Shape[0] != batch && port.Shape[0] != tensor.Variable
	})
}
