package signature

import (
	"slices"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// Admit checks a request, sets its Rows, and leaves its inputs in the
// configuration's order and the model's shapes. The messages begin as Triton's
// do, since clients match them.
func (s *Signature) Admit(r *infer.Request) error {
	if err := s.orderInputs(r.Inputs); err != nil {
		return err
	}
	rows, rowsFrom := int64(1), ""
	next := 0
	for i := range s.inputs {
		p := &s.inputs[i]
		if next == len(r.Inputs) || r.Inputs[next].Name != p.name {
			if !p.optional {
				return s.missingInputs(r)
			}
			continue
		}
		input := &r.Inputs[next]
		next++
		if err := s.checkInput(p, input); err != nil {
			return err
		}
		if p.batched {
			if rowsFrom != "" && input.Shape[0] != rows {
				return infer.Invalidf("input %s batch size does not match other inputs for %s: it has %d rows and %s has %d",
					infer.Quote(p.name), s.model, input.Shape[0], infer.Quote(rowsFrom), rows)
			}
			rows, rowsFrom = input.Shape[0], p.name
		}
		if p.modelShape != nil {
			input.Shape = reshape(input.Shape, p.shape, p.modelShape)
		}
	}
	if rowsFrom != "" && rows > s.maxRows {
		return infer.Invalidf("inference request batch-size must be <= %d for %s, but input %s has %d rows; split the request or raise max_batch_size",
			s.maxRows, s.model, infer.Quote(rowsFrom), rows)
	}
	r.Rows = int(rows)
	return s.checkOutputs(r.Outputs)
}

// orderInputs sorts the inputs, and refuses any that is unknown or repeated.
func (s *Signature) orderInputs(inputs []tensor.Tensor) error {
	sorted, previous := true, -1
	for i := range inputs {
		at := s.inputs.index(inputs[i].Name, previous+1)
		if at < 0 {
			return infer.Invalidf("unexpected inference input %s for model %s, allowed inputs are: %s",
				infer.Quote(inputs[i].Name), s.model, s.inputs.names())
		}
		// This stops a long list at its first repeat, so the search stays short.
		if sorted = sorted && at > previous; !sorted && tensor.Find(inputs[:i], inputs[i].Name) != nil {
			return infer.Invalidf("input %s already exists in request for model %s; send each input once", infer.Quote(inputs[i].Name), s.model)
		}
		previous = at
	}
	if !sorted {
		slices.SortFunc(inputs, func(a, b tensor.Tensor) int { return s.inputs.index(a.Name, 0) - s.inputs.index(b.Name, 0) })
	}
	return nil
}

func (s *Signature) missingInputs(r *infer.Request) error {
	required := slices.DeleteFunc(slices.Clone(s.inputs), func(p port) bool { return p.optional })
	missing := slices.DeleteFunc(slices.Clone(required), func(p port) bool { return tensor.Find(r.Inputs, p.name) != nil })
	return infer.Invalidf("expected %d inputs but got %d inputs for model %s: missing required input(s) [%s]",
		len(required), len(required)-len(missing), s.model, missing.names())
}

func (s *Signature) checkInput(p *port, input *tensor.Tensor) error {
	if input.Type != p.dataType {
		return infer.Invalidf("inference input %s data-type is '%v', but model %s expects '%v'",
			infer.Quote(p.name), input.Type, s.model, p.dataType)
	}
	if !input.Shape.Fits(p.shape) {
		advice := ""
		if p.batched && input.Shape.Fits(p.shape[1:]) {
			advice = "; the first dimension is the batch, so send one item as " + append(tensor.Shape{1}, input.Shape...).String()
		}
		return infer.Invalidf("unexpected shape for input %s for model %s. Expected %v, got %v%s",
			infer.Quote(p.name), s.model, p.shape, input.Shape, advice)
	}
	if err := input.Check(); err != nil {
		return infer.Invalidf("input %s for model %s: %w", infer.Quote(p.name), s.model, err)
	}
	if len(input.Data) == 0 && span(input.Shape) > maxEmptySpan {
		return infer.Invalidf("input %s for model %s is empty, and the other dimensions of %v multiply to more than %d; send smaller ones",
			infer.Quote(p.name), s.model, input.Shape, maxEmptySpan)
	}
	return nil
}

// maxEmptySpan bounds the dimensions that no bytes pay for. A model that reduces
// over the empty one allocates the rest.
const maxEmptySpan = 1 << 22

// span multiplies the dimensions other than zero, of a shape that has passed Check.
func span(shape tensor.Shape) int64 {
	product := int64(1)
	for _, dim := range shape {
		product *= max(dim, 1)
	}
	return product
}

func (s *Signature) checkOutputs(requested []infer.RequestedOutput) error {
	for i, output := range requested {
		at := s.outputs.index(output.Name, i)
		switch {
		case at < 0:
			return infer.Invalidf("unexpected inference output %s for model %s, allowed outputs are: %s",
				infer.Quote(output.Name), s.model, s.outputs.names())
		case slices.ContainsFunc(requested[:i], func(earlier infer.RequestedOutput) bool { return earlier.Name == output.Name }):
			return infer.Invalidf("output %s is requested twice from model %s; list each output once", infer.Quote(output.Name), s.model)
		case output.Classes > 0 && scoreReaders[s.outputs[at].dataType] == nil:
			return infer.Invalidf("output %s of model %s is %v, and classification needs numbers",
				infer.Quote(output.Name), s.model, s.outputs[at].dataType)
		}
	}
	return nil
}
