package overload

import (
	"slices"
	"time"

	"neso/internal/infer"
	"neso/internal/memory"
)

const (
	// Small is the size up to which a body is read whatever the load, as it may be
	// a health check or an operator's call.
	Small = 64 << 10
	// Earnest is how much of a body must arrive before its claimed size is believed.
	Earnest = 1 << 20

	// overhead stands for a request's structures and goroutine, so that the budget
	// bounds the number of requests too.
	overhead = 8 << 10
	// grain is the unit of charging. A small request pays once for its body and reply.
	grain = 16 << 10
)

// A Hold is one request's share of the limits. It is used by one goroutine at a
// time, and must be released.
type Hold struct {
	limits        *Limits
	used, charged int64
	others        int64 // what other requests held at the last charge
	// streams is how many were open once this one was, or 0 if it is not one.
	streams  int64
	borrowed [][]byte
}

// Hold returns a share of nothing yet.
func (l *Limits) Hold() Hold { return Hold{limits: l, used: overhead} }

// Add counts bytes that exist already, so it cannot fail.
func (h *Hold) Add(bytes int) {
	if h.used += int64(bytes); h.used > h.charged {
		charged := (h.used + grain - 1) / grain * grain
		h.others = h.limits.bytes.Add(charged-h.charged) - charged
		h.charged = charged
	}
}

// OpenStream counts a gRPC call or stream. One that may be a sequence's next
// request can be let in past the limit, for Admit to judge.
func (h *Hold) OpenStream(mayContinue bool) error {
	l := h.limits
	h.streams = l.streams.Add(1)
	if !l.fits(h.streams-1, int64(l.MaxStreams), mayContinue) {
		return l.refuseStream()
	}
	return nil
}

// fits looks only at what others use, so the budget is passed by one request at most,
// and none is too large for it.
func (l *Limits) fits(others, limit int64, mayContinue bool) bool {
	return others < limit || mayContinue && others < withReserve(limit) && l.sequences.Load()
}

// Admit has the last word on an inference request that has been read.
func (h *Hold) Admit(sequence infer.Sequence) error {
	l := h.limits
	h.Add(0)
	continues := sequence.ID != nil && !sequence.Start
	switch {
	case !l.fits(h.streams-1, int64(l.MaxStreams), continues):
		return l.refuseStream()
	case !l.fits(h.others, l.MemoryBudget, continues):
		return l.refuseBytes()
	case sequence.ID != nil && !l.sequences.Load():
		l.sequences.Store(true)
	}
	return nil
}

// Extend returns buffer's content with more room after it, for a body of at most
// size bytes; exact says that the client claims just that many. The room follows the
// bytes that have come. A buffer with a capacity above Small is the hold's, and is
// gone after the next Extend of it or Release.
func (h *Hold) Extend(buffer []byte, size int, exact bool) ([]byte, error) {
	room := min(size, roomAfter(len(buffer), size, exact))
	h.Add(room - len(buffer))
	large := room > Small || exact && size > Small
	if l := h.limits; large && !l.fits(h.others, l.MemoryBudget, true) {
		return buffer, l.refuseBytes()
	}
	switch {
	case room <= cap(buffer):
		return buffer, nil
	case room <= Small:
		return append(make([]byte, 0, sizeClass(max(room, 64))), buffer...), nil // no less, so that it is aligned
	}

	larger, err := h.limits.allocate(room)
	if err != nil {
		return buffer, err
	}
	larger = append(larger, buffer...)
	if i := slices.IndexFunc(h.borrowed, func(b []byte) bool { return len(buffer) > 0 && &b[0] == &buffer[0] }); i >= 0 {
		h.limits.buffers.put(h.borrowed[i])
		h.borrowed = slices.Delete(h.borrowed, i, i+1)
	}
	h.borrowed = append(h.borrowed, larger[:cap(larger)])
	return larger[:len(larger):room], nil
}

// Borrow returns an empty buffer with room for size bytes, which is gone after Release.
func (h *Hold) Borrow(size int) ([]byte, error) {
	h.Add(size)
	if l := h.limits; !l.fits(h.others, l.MemoryBudget, true) {
		return nil, l.refuseBytes()
	}
	buffer, err := h.limits.allocate(size)
	if err == nil {
		h.borrowed = append(h.borrowed, buffer[:cap(buffer)])
	}
	return buffer, err
}

func (l *Limits) allocate(size int) ([]byte, error) {
	if buffer := l.buffers.take(size); buffer != nil {
		return buffer, nil
	}
	if err := memory.Process.Check(int64(size)); err != nil {
		return nil, infer.Errorf(infer.Unavailable, "the request is too large for the memory that is left: %w; retry later, or send less at once", err)
	}
	return make([]byte, 0, sizeClass(size)), nil
}

func roomAfter(received, size int, exact bool) int {
	switch {
	case !exact:
		return max(4*received, Small/4)
	case received < Small:
		return Small
	case received < Earnest:
		return Earnest
	default:
		return size
	}
}

// Stride is how much of a body must arrive within each client timeout. Any link will do
// until requests are refused for memory. Then it grows with the body, so that a trickle
// cannot keep a large share of the budget.
func (l *Limits) Stride(size int) int {
	if size <= Small || time.Since(time.Unix(0, l.lastShortage.Load())) > l.ClientTimeout {
		return 1
	}
	return size / 16
}

// Release gives everything back. It may be called again, or on the zero value.
func (h *Hold) Release() {
	for _, buffer := range h.borrowed {
		h.limits.buffers.put(buffer)
	}
	h.Abandon()
}

// Abandon is Release for a request whose bytes someone may still be reading.
func (h *Hold) Abandon() {
	if h.charged != 0 {
		h.limits.bytes.Add(-h.charged)
	}
	if h.streams != 0 {
		h.limits.streams.Add(-1)
	}
	*h = Hold{}
}
