package gbnf

import (
	"encoding/binary"
	"errors"
	"slices"
	"unicode/utf8"
)

// The limits of one matcher. They hold a token's work to about a tenth of a second, and
// its memory to some tens of megabytes.
const (
	maxWork   = 1 << 21
	maxFrames = 1 << 18
	maxCached = 1 << 21
)

var errTooHard = errors.New("it has too many ways to read the same text; make its alternatives differ sooner")

// A Matcher follows any number of texts through a grammar, on one goroutine.
type Matcher struct {
	*Grammar
	// frames are interned, so an index names a whole stack. Frame 0 is the empty stack.
	frames  []frame
	indexes map[frame]int32
	// visits has for each frame the last closure that met it.
	visits  []uint32
	closure uint32

	states       map[string]*state
	cached, work int
	err          error
}

// A frame is a position in the grammar's symbols, on top of what follows its rule.
type frame struct{ at, below int32 }

// A state is all the ways to read a text.
type state struct {
	// stacks have a character or a token on top.
	stacks   []int32
	complete bool
	// next caches the state after each class of characters.
	next []*state
}

var dead = new(state)

// NewMatcher returns a matcher with an empty cache.
func (g *Grammar) NewMatcher() *Matcher {
	return &Matcher{Grammar: g, frames: []frame{{}}, visits: []uint32{0}, indexes: map[frame]int32{}, states: map[string]*state{}}
}

// Err is set once the grammar has proved too costly. Answers are meaningless from then on.
func (m *Matcher) Err() error { return m.err }

// NewToken renews the allowance of work, for the choice of one more token.
func (m *Matcher) NewToken() { m.work = 0 }

// Start is the cursor of the empty text.
func (m *Matcher) Start() Cursor {
	var stacks []int32
	for _, at := range m.rules[m.root].starts {
		stacks = append(stacks, m.push(at, 0))
	}
	return Cursor{state: m.settle(stacks)}
}

// Advance moves past a token if the grammar allows it, by its id or by its bytes.
// An empty piece can match only by id, and the id -1 never does.
func (m *Matcher) Advance(from Cursor, id int32, piece string) (Cursor, bool) {
	to, ok := m.read(from, piece)
	if !m.hasTokens || from.missing > 0 {
		return to, ok
	}
	stacks := m.step(from.state, token, id)
	if len(stacks) == 0 {
		return to, ok
	}
	if ok && to.missing == 0 {
		if stacks = append(stacks, to.state.stacks...); to.state.complete {
			stacks = append(stacks, 0)
		}
	}
	// A vocabulary's worth of these is no sign of ambiguity, if each is small.
	m.work -= min(len(from.state.stacks)+4*len(stacks), 64)
	return Cursor{state: m.settle(stacks)}, m.err == nil
}

func (m *Matcher) read(c Cursor, piece string) (Cursor, bool) {
	for i := range len(piece) {
		var class int32
		r := rune(piece[i])
		if r < utf8.RuneSelf && c.missing == 0 {
			class = m.asciiClasses[r]
		} else {
			if !c.addByte(piece[i]) {
				return c, false
			}
			if c.missing > 0 {
				continue
			}
			r, class = c.bits, m.classOf(c.bits)
		}
		if next := c.state.next; next != nil && next[class] != nil {
			c.state = next[class]
		} else {
			c.state = m.follow(c.state, class, r)
		}
		if c.state == dead {
			return c, false
		}
	}
	return c, piece != "" && (c.missing == 0 || m.mayComplete(c))
}

func (m *Matcher) mayComplete(c Cursor) bool {
	low, high := c.completions()
	return m.spend(len(c.state.stacks)/64) && slices.ContainsFunc(c.state.stacks, func(stack int32) bool {
		top := m.symbols[m.frames[stack].at]
		return top.kind == character && m.sets[top.index].overlaps(low, high)
	})
}

// follow works out a transition and caches it.
func (m *Matcher) follow(from *state, class int32, r rune) *state {
	if m.cached > maxCached {
		for _, s := range m.states {
			s.next = nil
		}
		clear(m.states)
		m.cached = 0
	}
	if from == dead {
		return dead
	}
	if from.next == nil {
		from.next = make([]*state, len(m.bounds)+1)
		m.cached += len(from.next)
		m.spend(len(from.next) / 64)
	}
	from.next[class] = m.settle(m.step(from, character, r))
	return from.next[class]
}

func (m *Matcher) spend(work int) bool {
	if m.work += work; m.work > maxWork || len(m.frames) > maxFrames {
		m.err = errTooHard
	}
	return m.err == nil
}

// step moves on each stack that has a terminal with the value on top.
func (m *Matcher) step(from *state, k kind, value rune) (stacks []int32) {
	if !m.spend(len(from.stacks) / 8) {
		return nil
	}
	for _, stack := range from.stacks {
		f := m.frames[stack]
		if top := m.symbols[f.at]; top.kind == k && m.sets[top.index].overlaps(value, value) {
			stacks = append(stacks, m.push(f.at+1, f.below))
		}
	}
	return stacks
}

// push leaves out a rule that has ended, so that a loop does not deepen the stack.
func (m *Matcher) push(at, below int32) int32 {
	if m.symbols[at].kind == end {
		return below
	}
	f := frame{at, below}
	index, ok := m.indexes[f]
	if !ok {
		index = int32(len(m.frames))
		m.frames, m.visits, m.indexes[f] = append(m.frames, f), append(m.visits, 0), index
	}
	return index
}

// settle expands the references on top of stacks, which it consumes, and interns the result.
func (m *Matcher) settle(stacks []int32) *state {
	if len(stacks) == 0 {
		return dead
	}
	m.closure++
	var settled []int32
	for len(stacks) > 0 {
		if !m.spend(1) {
			return dead
		}
		stack := stacks[len(stacks)-1]
		if stacks = stacks[:len(stacks)-1]; m.visits[stack] == m.closure {
			continue
		}
		m.visits[stack] = m.closure
		f := m.frames[stack]
		if stack == 0 || m.symbols[f.at].kind != reference {
			settled = append(settled, stack)
			continue
		}
		below := m.push(f.at+1, f.below)
		for _, at := range m.rules[m.symbols[f.at].index].starts {
			stacks = append(stacks, m.push(at, below))
		}
	}
	slices.Sort(settled)
	key := make([]byte, 0, 4*len(settled))
	for _, stack := range settled {
		key = binary.LittleEndian.AppendUint32(key, uint32(stack))
	}
	s := m.states[string(key)]
	if s == nil {
		s = &state{stacks: settled}
		if len(settled) > 0 && settled[0] == 0 {
			s.stacks, s.complete = settled[1:], true
		}
		m.states[string(key)], m.cached = s, m.cached+len(settled)+16
	}
	return s
}
