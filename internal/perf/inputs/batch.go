package inputs

import (
	"fmt"
	"slices"
	"strings"

	"neso/internal/tensor"
)

// maxRequestBytes is the most that gRPC can carry in a message.
const maxRequestBytes = 1<<31 - 1

var errTooLarge = fmt.Errorf("a request would be larger than %d bytes; lower -b, --shape or --string-length", maxRequestBytes)

// A sample is the inputs of a request of one row, in the model's order.
type sample []tensor.Tensor

// batch makes requests of batchSize samples each. Only samples that are alike can
// share one, and a request that is left short starts again at the first of them.
func (m *model) batch(samples []sample) ([]Request, error) {
	var requests []Request
	if m.batchSize == 1 {
		for _, s := range samples {
			requests = append(requests, Request{Inputs: s, Rows: 1})
		}
		return requests, nil
	}
	for _, alike := range m.group(samples) {
		for first := 0; first < len(alike); first += m.batchSize {
			inputs, err := m.stack(alike, first)
			if err != nil {
				return nil, err
			}
			requests = append(requests, Request{Inputs: inputs, Rows: m.batchSize})
		}
	}
	return requests, nil
}

// group gathers the samples that have the same inputs, shapes and shape tensors.
func (m *model) group(samples []sample) (groups [][]sample) {
	places := map[string]int{}
	for _, s := range samples {
		var key strings.Builder
		for _, t := range s {
			fmt.Fprintf(&key, "%q%v", t.Name, t.Shape)
			if !m.hasRows(t.Name) {
				fmt.Fprintf(&key, "%x", t.Data)
			}
		}
		place, ok := places[key.String()]
		if !ok {
			place, groups = len(groups), append(groups, nil)
			places[key.String()] = place
		}
		groups[place] = append(groups[place], s)
	}
	return groups
}

func (m *model) hasRows(input string) bool {
	return slices.ContainsFunc(m.ports, func(p port) bool { return p.name == input && (p.batched || p.open) })
}

func (m *model) stack(samples []sample, first int) ([]tensor.Tensor, error) {
	inputs, size := slices.Clone(samples[first]), 0
	for i := range inputs {
		t := &inputs[i]
		if !m.hasRows(t.Name) {
			continue
		}
		if len(t.Data) > (maxRequestBytes-size)/m.batchSize {
			return nil, errTooLarge
		}
		t.Shape = slices.Clone(t.Shape)
		t.Shape[0] *= int64(m.batchSize)
		t.Data = make([]byte, 0, len(t.Data)*m.batchSize)
		for row := range m.batchSize {
			t.Data = append(t.Data, samples[(first+row)%len(samples)][i].Data...)
		}
		size += len(t.Data)
	}
	return inputs, nil
}
