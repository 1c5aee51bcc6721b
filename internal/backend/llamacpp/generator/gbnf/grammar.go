// Package gbnf matches a model's output against a grammar in llama.cpp's notation.
//
// llama.cpp's own matcher ends the process on some grammars and takes memory without bound
// on others, and grammars come from clients. This one returns errors, and caches its
// transitions so that masking a vocabulary costs a few lookups for each token.
package gbnf

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// A Grammar is immutable.
type Grammar struct {
	// symbols has every alternative of every rule, each closed by an end.
	symbols []symbol
	rules   []rule
	sets    []set
	root    int32

	// Characters between two bounds are in the same sets, and so form one class.
	bounds       []rune
	asciiClasses [utf8.RuneSelf]int32
	hasTokens    bool
}

type kind uint8

const (
	end       kind = iota
	reference      // to a rule
	character      // from a set
	token          // from a set
)

type symbol struct {
	kind  kind
	index int32
}

type rule struct {
	// name is that of the enclosing rule for a group or a repetition.
	name string
	// starts are its alternatives' positions in symbols.
	starts []int32
	// loop marks x*, which is "x loop | nothing".
	loop bool
}

type (
	// A set is sorted, and its spans do not overlap.
	set  []span
	span struct{ low, high rune }
)

func newSet(spans []span, negated bool) (s set) {
	slices.SortFunc(spans, func(a, b span) int { return int(a.low - b.low) })
	for _, next := range spans {
		if last := len(s) - 1; last >= 0 && next.low <= s[last].high {
			s[last].high = max(s[last].high, next.high)
		} else {
			s = append(s, next)
		}
	}
	if !negated {
		return s
	}
	var gaps set
	low := rune(0)
	for _, taken := range append(s, span{largest + 1, largest + 1}) {
		if low < taken.low {
			gaps = append(gaps, span{low, taken.low - 1})
		}
		low = taken.high + 1
	}
	return gaps
}

// largest bounds characters and token ids alike.
const largest = 1 << 30

func (s set) overlaps(low, high rune) bool {
	i, _ := slices.BinarySearchFunc(s, low, func(x span, r rune) int { return int(x.high - r) })
	return i < len(s) && s[i].low <= high
}

func (g *Grammar) classify() {
	for _, s := range g.sets {
		for _, x := range s {
			g.bounds = append(g.bounds, x.low, x.high+1)
		}
	}
	slices.Sort(g.bounds)
	g.bounds = slices.Compact(g.bounds)
	for r := range g.asciiClasses {
		g.asciiClasses[r] = g.classOf(rune(r))
	}
}

func (g *Grammar) classOf(r rune) int32 {
	class, _ := slices.BinarySearch(g.bounds, r+1)
	return int32(class)
}

// checkRules refuses undefined rules, and those that can reach themselves without reading.
func (g *Grammar) checkRules() error {
	const (
		unvisited = iota
		visiting
		mayBeEmpty
		neverEmpty
	)
	marks := make([]uint8, len(g.rules))
	var visit func(index int32, depth int) error
	visit = func(index int32, depth int) error {
		r := g.rules[index]
		switch {
		case marks[index] == visiting:
			return fmt.Errorf("rule %q is left-recursive; have it read something before it refers to itself", r.name)
		case marks[index] != unvisited:
			return nil
		case len(r.starts) == 0:
			return fmt.Errorf("rule %q is not defined", r.name)
		case depth > maxDepth:
			return errors.New("its rules are chained too deeply")
		}
		marks[index] = visiting
		result := uint8(neverEmpty)
		for _, at := range r.starts {
			for ; g.symbols[at].kind == reference; at++ {
				next := g.symbols[at].index
				if r.loop && next == index {
					break
				}
				if err := visit(next, depth+1); err != nil {
					return err
				}
				if marks[next] == neverEmpty {
					break
				}
			}
			if g.symbols[at].kind == end {
				result = mayBeEmpty
			}
		}
		marks[index] = result
		return nil
	}
	for index := range g.rules {
		if err := visit(int32(index), 0); err != nil {
			return err
		}
	}
	return nil
}

// Matches reports whether the grammar allows the whole of a text.
func (g *Grammar) Matches(text string) (bool, error) {
	m := g.NewMatcher()
	at := m.Start()
	for i := range len(text) {
		m.NewToken()
		var ok bool
		if at, ok = m.Advance(at, -1, text[i:i+1]); !ok {
			return false, m.Err()
		}
	}
	return at.Complete(), m.Err()
}
