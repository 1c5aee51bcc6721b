package batching

import (
	"fmt"
	"slices"

	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/tensor"
)

// KeepsOnDevice tells a Run whether an output is best left on its card. The others may
// be returned from there too, and are then copied to the host.
func (m *Merger) KeepsOnDevice(output string) bool {
	return slices.ContainsFunc(m.running, func(mb member) bool { return mb.request.WantsOnDevice(output) })
}

// firstOnDevice returns the first of the members' index'th inputs that is on a card, or nil.
func firstOnDevice(group []member, index int) *tensor.Tensor {
	for i := range group {
		if input := &group[i].request.Inputs[index]; input.OnDevice() {
			return input
		}
	}
	return nil
}

// joinOnDevice gives merged the bytes of the members' index'th inputs, on the card of
// resident, for the length of the run.
func (m *Merger) joinOnDevice(merged, resident *tensor.Tensor, group []member, index int) error {
	if len(group) == 1 && gpu.Aligned(resident) {
		return nil
	}
	parts := make([]*tensor.Tensor, len(group))
	for i := range group {
		parts[i] = &group[i].request.Inputs[index]
	}
	card, err := gpu.Of(resident)
	if err == nil {
		merged.Data, merged.Block, err = gpu.Join(card, parts...)
	}
	if err != nil {
		return fmt.Errorf("model %s: input %s: %w", m.model, infer.Quote(merged.Name), err)
	}
	m.scratch.onDevice = append(m.scratch.onDevice, *merged)
	return nil
}

// divideOnDevice is divide for an output on a card. If no member can take it there, it
// comes to the host in one copy, and otherwise in a copy for each member that cannot.
func (m *Merger) divideOnDevice(group []member, spec *outputSpec, output *tensor.Tensor) error {
	if output.Type == tensor.Bytes || !m.KeepsOnDevice(spec.name) {
		if err := gpu.MoveToHost(output); err != nil {
			return err
		}
	}
	if err := divide(group, spec, output); err != nil {
		return err
	}
	for i := range group {
		if share := tensor.Find(group[i].outputs, spec.name); share != nil && !group[i].request.WantsOnDevice(spec.name) {
			if err := gpu.MoveToHost(share); err != nil {
				return err
			}
		}
	}
	return nil
}
