package onnx

import "neso/internal/tensor"

// shrinkAfter returns the working memory of a run that left the server short: at once,
// and again as its results are released. An arena would otherwise keep it, and one
// request would starve the other models for good.
func (m *model) shrinkAfter(results []tensor.Tensor) {
	m.shrink()
	for i := range results {
		if held := results[i]; held.Block != nil {
			results[i].Block = tensor.NewBlock(tensor.Place{Memory: tensor.Heap}, func() {
				held.Release()
				m.shrink()
			})
		}
	}
}

func (m *model) shrink() {
	if s := m.use(); s != nil {
		defer s.users.Done()
		s.session.Shrink(m.description.Outputs[0].Name)
		s.stale.Store(true)
	}
}
