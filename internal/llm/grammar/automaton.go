package grammar

import (
	"slices"
	"strings"
	"unicode"
)

// An automaton is deterministic, and starts at its first state. Patterns, formats, lengths
// and ranges become automata because those can be intersected, and because the matcher
// then has one stack to follow where a pattern's own grammar may have very many.
type automaton []state

type state struct {
	accepts bool
	edges   []edge // in order
}

type edge struct {
	span
	to int
}

const maxStates = 20_000

// A move leaves a state that explore has yet to number.
type move[S any] struct {
	span
	to S
}

// explore builds the automaton of all states that can be reached from start.
func explore[S comparable](b *builder, start S, describe func(S) (accepts bool, moves []move[S])) (a automaton) {
	found, numbers := []S{start}, map[S]int{start: 0}
	for i := 0; i < len(found); i++ {
		accepts, moves := describe(found[i])
		if b.spend(4 + len(moves)); len(found) > maxStates {
			panic(refusal{errTooComplex})
		}
		s := state{accepts: accepts}
		for _, m := range moves {
			to, known := numbers[m.to]
			if !known {
				to = len(found)
				numbers[m.to], found = to, append(found, m.to)
			}
			if last := len(s.edges) - 1; last >= 0 && s.edges[last].to == to && s.edges[last].hi+1 == m.lo {
				s.edges[last].hi = m.hi
			} else {
				s.edges = append(s.edges, edge{m.span, to})
			}
		}
		a = append(a, s)
	}
	return a
}

var anyChar = span{0, unicode.MaxRune}

// intersect takes nil for an automaton that accepts everything.
func (b *builder) intersect(x, y automaton) automaton {
	if x == nil {
		return y
	}
	return explore(b, [2]int{}, func(at [2]int) (bool, []move[[2]int]) {
		var moves []move[[2]int]
		left, right := x[at[0]].edges, y[at[1]].edges
		b.spend(len(left) + len(right))
		for len(left) > 0 && len(right) > 0 {
			l, r := left[0], right[0]
			if both := (span{max(l.lo, r.lo), min(l.hi, r.hi)}); both.lo <= both.hi {
				moves = append(moves, move[[2]int]{both, [2]int{l.to, r.to}})
			}
			if l.hi < r.hi {
				left = left[1:]
			} else {
				right = right[1:]
			}
		}
		return x[at[0]].accepts && y[at[1]].accepts, moves
	})
}

func (b *builder) ofLength(least, most int) automaton {
	return explore(b, 0, func(n int) (bool, []move[int]) {
		switch {
		case n == most:
			return n >= least, nil
		case n == least && most == unbounded:
			return true, []move[int]{{anyChar, n}}
		}
		return n >= least, []move[int]{{anyChar, n + 1}}
	})
}

// except accepts all but some words.
func (b *builder) except(words []string) automaton {
	type prefix struct {
		text string
		left bool // no word begins so
	}
	return explore(b, prefix{}, func(at prefix) (bool, []move[prefix]) {
		var next []rune
		b.spend(len(words))
		for _, word := range words {
			if rest, ok := strings.CutPrefix(word, at.text); ok && rest != "" && !at.left {
				b.spend(len(rest))
				next = append(next, []rune(rest)[0])
			}
		}
		slices.Sort(next)
		var moves []move[prefix]
		from := rune(0)
		for _, r := range append(slices.Compact(next), unicode.MaxRune+1) {
			if from < r {
				moves = append(moves, move[prefix]{span{from, r - 1}, prefix{left: true}})
			}
			if from = r + 1; r <= unicode.MaxRune {
				moves = append(moves, move[prefix]{span{r, r}, prefix{text: at.text + string(r)}})
			}
		}
		return at.left || !slices.Contains(words, at.text), moves
	})
}

func (a automaton) matches(text string) bool {
	at := a[0]
	for _, r := range text {
		i, found := slices.BinarySearchFunc(at.edges, r, func(e edge, r rune) int { return int(min(max(r, e.lo), e.hi) - r) })
		if !found {
			return false
		}
		at = a[at.edges[i].to]
	}
	return at.accepts
}

// automaton writes a rule for each state. spell gives the GBNF for one character of a class.
func (b *builder) automaton(a automaton, spell func(class) string) string {
	names := make([]string, len(a))
	for i := range names {
		names[i] = b.newName()
	}
	for i, s := range a {
		var targets []int
		classes := map[int]class{}
		for _, e := range s.edges {
			if classes[e.to] == nil {
				targets = append(targets, e.to)
			}
			classes[e.to] = append(classes[e.to], e.span)
		}
		alternatives := []string{never}
		for _, to := range targets {
			alternatives = append(alternatives, b.rule(spell(classes[to]))+" "+names[to])
		}
		if s.accepts {
			alternatives = append(alternatives, `""`)
		}
		b.define(names[i], strings.Join(alternatives, " | "))
	}
	return names[0]
}
