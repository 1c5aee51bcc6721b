package signature

import (
	"slices"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// Present turns a model's outputs into what r asked for, in place: in r's order
// or else the configuration's, reshaped and classified. They are still the
// caller's to release if it fails.
func (s *Signature) Present(r *infer.Request, outputs []tensor.Tensor) error {
	position := func(t *tensor.Tensor) int {
		if len(r.Outputs) == 0 {
			return s.outputs.index(t.Name, 0)
		}
		return slices.IndexFunc(r.Outputs, func(o infer.RequestedOutput) bool { return o.Name == t.Name })
	}
	if len(outputs) > 1 {
		slices.SortFunc(outputs, func(a, b tensor.Tensor) int { return position(&a) - position(&b) })
	}
	for i := range outputs {
		output := &outputs[i]
		at := position(output)
		if at < 0 {
			return infer.Errorf(infer.Internal, "model %s returned output %s, which was not asked for", s.model, infer.Quote(output.Name))
		}
		p := &s.outputs[s.outputs.index(output.Name, at)]
		if p.modelShape != nil {
			if !output.Shape.Fits(p.modelShape) {
				return infer.Errorf(infer.Internal, "model %s returned output %s with shape %v, but its configuration has %v; correct the output's reshape",
					s.model, infer.Quote(p.name), output.Shape, p.modelShape)
			}
			output.Shape = reshape(output.Shape, p.modelShape, p.shape)
		}
		if len(r.Outputs) > 0 && r.Outputs[at].Classes > 0 {
			if err := classify(output, p, r.Outputs[at].Classes); err != nil {
				return infer.Invalidf("cannot classify output %s of model %s: %w", infer.Quote(p.name), s.model, err)
			}
		}
	}
	return nil
}
