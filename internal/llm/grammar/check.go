package grammar

import (
	"fmt"
	"slices"
	"strings"

	"neso/internal/infer"
)

// llama.cpp's parser reports most mistakes, but its matcher aborts when no token can
// follow, and keeps a stack for each way to reach the next character, however many.
const (
	maxStacks = 20_000
	// maxChain leaves room under llama.cpp's 256 for the rules that it adds.
	maxChain = 200
	// maxSymbols bounds what llama.cpp makes of the repetitions.
	maxSymbols = 1_000_000
)

// satisfying returns the rules with an alternative whose items are all optional, are such
// rules, or are terminals that pass.
func satisfying(rules []*rule, passes func(item) bool) map[*rule]bool {
	type alternative struct {
		of      *rule
		missing int
	}
	waiting, found := map[*rule][]*alternative{}, map[*rule]bool{}
	var ready []*rule
	for _, r := range rules {
		for _, items := range r.alternatives {
			a := &alternative{of: r}
			for _, it := range items {
				if it.least > 0 && (it.rule != nil || !passes(it)) {
					a.missing++
					waiting[it.rule] = append(waiting[it.rule], a)
				}
			}
			if a.missing == 0 {
				ready = append(ready, r)
			}
		}
	}
	for i := 0; i < len(ready); i++ {
		if r := ready[i]; !found[r] {
			found[r] = true
			for _, a := range waiting[r] {
				if a.missing--; a.missing == 0 {
					ready = append(ready, a.of)
				}
			}
		}
	}
	return found
}

// prune removes what cannot be finished, so that any text begun can be.
func prune(rules []*rule) {
	matchable := func(it item) bool { return it.literal != "" || len(it.class) > 0 }
	finishes := satisfying(rules, matchable)
	if !finishes[rules[0]] {
		refuse("no output can satisfy it")
	}
	dead := func(it item) bool { return it.most == 0 || !matchable(it) && !finishes[it.rule] }
	for _, r := range rules {
		r.alternatives = slices.DeleteFunc(r.alternatives, func(items []item) bool {
			return slices.ContainsFunc(items, func(it item) bool { return it.least > 0 && dead(it) })
		})
		for i, items := range r.alternatives {
			r.alternatives[i] = slices.DeleteFunc(items, dead)
		}
	}
	for r := range satisfying(rules, func(item) bool { return false }) {
		r.nullable = true
	}
}

func reachable(root *rule) []*rule {
	rules, seen := []*rule{root}, map[*rule]bool{root: true, nil: true}
	for i := 0; i < len(rules); i++ {
		for _, items := range rules[i].alternatives {
			for _, it := range items {
				if !seen[it.rule] {
					seen[it.rule], rules = true, append(rules, it.rule)
				}
			}
		}
	}
	return rules
}

// An expansion is what it takes to get from the start of a rule to its first characters.
type expansion struct{ stacks, chain int }

// expansions has nil for a rule that is being expanded.
type expansions map[*rule]*expansion

func checkExpansion(root *rule) {
	known, symbols := expansions{}, 0
	for _, r := range reachable(root) {
		known.of(r, 0)
		for _, items := range r.alternatives {
			for i, it := range items {
				if symbols += max(1, it.least, it.most) * (1 + len(it.literal) + len(it.class)); symbols > maxSymbols {
					panic(refusal{errTooComplex})
				}
				if it.most == unbounded && it.rule != nil && it.rule.nullable {
					refuse("the rule %s repeats without end something that may be empty", infer.Quote(r.name))
				}
				if i > 0 && !items[i-1].nullable() {
					known.ofSequence(items[i:], 0)
				}
			}
		}
	}
}

func (it item) nullable() bool { return it.least == 0 || it.rule != nil && it.rule.nullable }

func (known expansions) of(r *rule, depth int) (total expansion) {
	if e, seen := known[r]; e != nil {
		return *e
	} else if seen {
		refuse("the rule %s is left-recursive: it can refer to itself before it matches anything", infer.Quote(r.name))
	}
	known[r] = nil
	for _, items := range r.alternatives {
		e := known.ofSequence(items, depth+1)
		total = expansion{total.stacks + e.stacks, max(total.chain, e.chain+1)}
	}
	total.check(depth)
	known[r] = &total
	return total
}

func (known expansions) ofSequence(items []item, depth int) (total expansion) {
	total.check(depth)
	for _, it := range items {
		e := expansion{stacks: 1}
		if it.rule != nil {
			e = known.of(it.rule, depth)
		}
		if it.rule != nil && it.rule.nullable && it.most > 1 {
			e = expansion{e.stacks * it.most, e.chain + it.most}
		} else if it.least == 0 {
			e.chain++
		}
		total = expansion{total.stacks + e.stacks, max(total.chain, e.chain)}
		if total.check(0); !it.nullable() {
			return total
		}
	}
	total.stacks++
	return total
}

func (e expansion) check(depth int) {
	if e.stacks > maxStacks || max(e.chain, depth) > maxChain {
		refuse("it has too many ways to go on from one place; simplify it")
	}
}

// format writes the rules that root needs.
func format(root *rule) string {
	rules := reachable(root)
	names := map[*rule]string{root: "root"}
	for i, r := range rules[1:] {
		names[r] = fmt.Sprintf("r%d", i+1)
	}
	var out strings.Builder
	for _, r := range rules {
		out.WriteString(names[r] + " ::=")
		for i, items := range r.alternatives {
			if i > 0 {
				out.WriteString(" |")
			}
			if len(items) == 0 {
				out.WriteString(` ""`)
			}
			for _, it := range items {
				out.WriteString(" " + it.format(names))
			}
		}
		if out.WriteByte('\n'); out.Len() > maxOutput {
			panic(refusal{errTooComplex})
		}
	}
	return out.String()
}

func (it item) format(names map[*rule]string) string {
	text := names[it.rule]
	if it.literal != "" {
		text = quote(it.literal)
	} else if it.rule == nil {
		text = it.class.String()
	}
	return text + counts(it.least, it.most)
}

func counts(least, most int) string {
	switch {
	case most == unbounded:
		return fmt.Sprintf("{%d,}", least)
	case least == 1 && most == 1:
		return ""
	}
	return fmt.Sprintf("{%d,%d}", least, most)
}
