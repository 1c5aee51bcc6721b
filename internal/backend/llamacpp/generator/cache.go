package generator

import "neso/internal/native/llama"

// A decoder is a model with a KV cache of numbered sequences, as llama.Context has it.
type decoder interface {
	// Resize keeps what the cache holds, and makes one if there is none. After an error there is none.
	Resize(cells, slots int) error
	// Drop frees the cache.
	Drop()
	Decode(spans []llama.Span) error
	Logits(index int) []float32
	CanResume(slot, length int) bool
	Truncate(slot, length int)
	Share(from, to, length int)
}

const (
	// The first cache is this small because all of it is cleared before the first token.
	firstCells, firstSlots = 256, 4
	// retainedCells is how far a cache grows just to keep finished sequences.
	retainedCells = 8192
)

// A cell is the place of one token in the KV cache. It counts the slots that hold it,
// and the busy ones among them.
type cell struct{ holders, busy int16 }

// A slot is one of the decoder's sequences. Once idle it keeps its tokens for as long as
// there is room, for a later prompt that begins with them.
type slot struct {
	id       int
	tokens   []int32
	cells    []*cell
	busy     bool
	lastUsed uint64
}

// A cache mirrors the decoder's, so that a batch is never sent without room for it.
type cache struct {
	decoder decoder
	slots   []*slot
	// The decoder has size cells and the first slotCount slots, and may grow to limit cells.
	size, slotCount, limit int
	// used counts the cells of all slots, and live those of busy ones.
	used, live int
	clock      uint64
}

func newCache(d decoder, limit, slots int) *cache {
	c := &cache{decoder: d, limit: limit}
	for id := range slots {
		c.slots = append(c.slots, &slot{id: id})
	}
	return c
}

// drop forgets everything. No slot may be busy.
func (c *cache) drop() {
	c.decoder.Drop()
	*c = *newCache(c.decoder, c.limit, len(c.slots))
}

// grow enlarges the decoder if busy slots are to hold so many cells in all, or if it lacks a slot.
func (c *cache) grow(live, slotID int) error {
	size, slotCount := c.size, c.slotCount
	crowded := live+c.used-c.live > size && size < retainedCells
	if size == 0 || live > size || crowded {
		size = min(c.limit, (max(firstCells, 2*size, live+live/4)+firstCells-1)/firstCells*firstCells)
	}
	if slotID >= slotCount {
		if slotCount = len(c.slots); slotID < firstSlots {
			slotCount = min(firstSlots, slotCount)
		}
	}
	if size == c.size && slotCount == c.slotCount {
		return nil
	}
	c.size, c.slotCount = size, slotCount
	return c.decoder.Resize(size, slotCount)
}

func commonPrefix(a, b []int32) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// longestPrefix finds the slot that has most of the start of tokens, or nil.
func (c *cache) longestPrefix(tokens []int32) (source *slot, length int) {
	for _, s := range c.slots {
		n := commonPrefix(s.tokens, tokens)
		// Among equals, the shortest may be continued in place.
		better := n > length || n == length && n > 0 && len(s.tokens) < len(source.tokens)
		if better && c.decoder.CanResume(s.id, n) {
			source, length = s, n
		}
	}
	return source, length
}

// idleAmong counts the first cells of a slot that no busy slot holds.
func idleAmong(s *slot, length int) (n int) {
	for i := range length {
		if s.cells[i].busy == 0 {
			n++
		}
	}
	return n
}

// choose picks an idle slot to continue the first length tokens of source in.
func (c *cache) choose(source *slot, length int) (oldest *slot) {
	// Taking over a slot loses its tail, which is worth keeping only if it is long.
	const shortTail = 32
	if source != nil && !source.busy && len(source.tokens)-length <= min(shortTail, length) {
		return source
	}
	for _, s := range c.slots {
		switch {
		case s.busy:
		case len(s.tokens) == 0:
			return s
		case oldest == nil || s.lastUsed < oldest.lastUsed:
			oldest = s
		}
	}
	return oldest
}

// acquire makes a chosen slot busy, with the first length tokens of source.
func (c *cache) acquire(s, source *slot, length int) {
	if s == source {
		c.truncate(s, length)
	} else if c.truncate(s, 0); length > 0 {
		c.decoder.Share(source.id, s.id, length)
		s.tokens, s.cells = append(s.tokens, source.tokens[:length]...), append(s.cells, source.cells[:length]...)
		for _, shared := range s.cells {
			shared.holders++
		}
		c.touch(source)
	}
	s.busy = true
	for _, held := range s.cells {
		if held.busy++; held.busy == 1 {
			c.live++
		}
	}
}

// release makes a slot idle.
func (c *cache) release(s *slot) {
	s.busy = false
	for _, held := range s.cells {
		if held.busy--; held.busy == 0 {
			c.live--
		}
	}
	c.touch(s)
}

func (c *cache) touch(s *slot) {
	c.clock++
	s.lastUsed = c.clock
}

// extend records tokens that were decoded in a busy slot.
func (c *cache) extend(s *slot, tokens []int32) {
	s.tokens = append(s.tokens, tokens...)
	for range tokens {
		s.cells = append(s.cells, &cell{holders: 1, busy: 1})
	}
	c.used, c.live = c.used+len(tokens), c.live+len(tokens)
}

func (c *cache) truncate(s *slot, length int) {
	if length < len(s.tokens) {
		c.rewind(s, length)
	}
}

// rewind cuts an idle slot back, or empties it if the decoder could not go on from there.
func (c *cache) rewind(s *slot, length int) {
	if length > 0 && !c.decoder.CanResume(s.id, length) {
		length = 0
	}
	c.decoder.Truncate(s.id, length)
	for _, freed := range s.cells[length:] {
		if freed.holders--; freed.holders == 0 {
			c.used--
		}
	}
	s.tokens, s.cells = s.tokens[:length], s.cells[:length]
}

// makeRoom frees cells from the ends of idle slots, least recently used first.
// With those of the busy slots, they must fit in the cache's size.
func (c *cache) makeRoom(cells int) {
	for c.used+cells > c.size {
		var oldest *slot
		for _, s := range c.slots {
			// Cells are shared from the start, so if a busy slot holds the last it holds all.
			if n := len(s.cells); n > 0 && s.cells[n-1].busy == 0 && (oldest == nil || s.lastUsed < oldest.lastUsed) {
				oldest = s
			}
		}
		c.truncate(oldest, max(0, len(oldest.cells)-(c.used+cells-c.size)))
	}
}
