package engine

import (
	"fmt"
	"slices"

	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/lifecycle"
	"neso/internal/pb"
)

// fetchInputs brings to the host what a client or another model left on a card, unless v can
// take it there. An ensemble has seen to that, but its member may have been swapped since.
func fetchInputs(r *infer.Request, v *lifecycle.Version) error {
	callers := true
	for i := range r.Inputs {
		name := r.Inputs[i].Name
		isShape := func(spec *pb.ModelInput) bool { return spec.GetIsShapeTensor() && spec.GetName() == name }
		if !r.Inputs[i].OnDevice() || v.TakesDeviceInputs() && !slices.ContainsFunc(v.Config.GetInput(), isShape) {
			continue
		}
		if callers { // who releases the originals through this slice
			r.Inputs, callers = slices.Clone(r.Inputs), false
		}
		var err error
		if r.Inputs[i], err = gpu.CopyTo(nil, &r.Inputs[i]); err != nil {
			return fmt.Errorf("input %s for model %s: %w", infer.Quote(name), infer.Quote(r.Model), err)
		}
	}
	return nil
}
