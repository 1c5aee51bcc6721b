package observe

import (
	"cmp"
	"maps"
	"slices"

	"neso/internal/pb"
)

// A MemoryUse is what a model says that it holds in one place.
type MemoryUse struct {
	// Type is "CPU", "CPU_PINNED" or "GPU".
	Type  string
	ID    int64
	Bytes uint64
}

// memoryUsage sums what the model reports, and has what was measured for any other card.
func (m *Model) memoryUsage() (usage []*pb.MemoryUsage) {
	type place struct {
		kind string
		id   int64
	}
	held := map[place]uint64{}
	if m.ReportedMemory != nil {
		for _, use := range m.ReportedMemory() {
			held[place{use.Type, use.ID}] += use.Bytes
		}
	}
	if m.GPUMemory != nil {
		for card, bytes := range m.GPUMemory() {
			if _, reported := held[place{"GPU", int64(card)}]; !reported {
				held[place{"GPU", int64(card)}] = uint64(bytes)
			}
		}
	}
	inOrder := func(a, b place) int { return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.id, b.id)) }
	for _, p := range slices.SortedFunc(maps.Keys(held), inOrder) {
		usage = append(usage, &pb.MemoryUsage{Type: p.kind, Id: p.id, ByteSize: held[p]})
	}
	return usage
}
