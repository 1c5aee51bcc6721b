package triton

import (
	"time"

	"neso/internal/infer"
	"neso/internal/observe"
)

// Reports are what a backend says of its work, for statistics and traces.
type Reports interface {
	// CountResponse is as observe.Responses.Count. The count may wait for FlushResponses.
	CountResponse(place uint64, outcome observe.Outcome, infer, output time.Duration)
	FlushResponses()
	// SetMemory replaces what one owner holds: an instance, or 0 for the model.
	SetMemory(owner uint64, uses []observe.MemoryUse)
	// NoteActivity takes a time of CLOCK_MONOTONIC, and may not keep the name. r is nil
	// if the request has ended.
	NoteActivity(r *infer.Request, name string, nanoseconds uint64)
}

var (
	outcomes = map[uint64]observe.Outcome{
		responseSucceeded: observe.Succeeded, responseFailed: observe.Failed, responseEmpty: observe.Empty, responseCancelled: observe.Cancelled,
	}
	memoryTypes = map[uint64]string{memoryCPU: "CPU", memoryPinned: "CPU_PINNED", memoryGPU: "GPU"}
)

func (h *Host) responded(r *cResponseReport, last uint64) {
	if r != nil {
		h.server.CountResponse(r.place, outcomes[r.outcome], time.Duration(r.inferNanoseconds), time.Duration(r.outputNanoseconds))
	}
	if last != 0 {
		h.server.FlushResponses()
	}
}

func (h *Host) holds(instance uint64, first *cBuffer, count uint64) {
	var uses []observe.MemoryUse
	for _, b := range (list[cBuffer]{first, count}).items() {
		uses = append(uses, observe.MemoryUse{Type: memoryTypes[b.memoryType], ID: b.device, Bytes: b.data.count})
	}
	h.server.SetMemory(instance, uses)
}

func (h *Host) activity(handle uint64, name *string, nanoseconds uint64) {
	var r *infer.Request
	h.mu.Lock()
	if p := h.pending[handle]; p != nil {
		r = p.request
	}
	h.mu.Unlock()
	h.server.NoteActivity(r, *name, nanoseconds)
}
