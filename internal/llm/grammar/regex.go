package grammar

import (
	"fmt"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"

	"neso/internal/infer"
)

const maxPattern = 4096

// A pattern must match a text whole or, for search, have a match in it.
type pattern struct {
	source string
	search bool
}

func (b *builder) regex(p pattern) automaton {
	if b.automata[p] == nil {
		b.automata[p] = b.determinize(b.compile(p.source, p.search))
	}
	return b.automata[p]
}

func (b *builder) compile(pattern string, search bool) *syntax.Prog {
	if len(pattern) > maxPattern {
		refuse("the pattern %s is over %d bytes", infer.Quote(pattern), maxPattern)
	}
	parsed, err := syntax.Parse(withGoEscapes(pattern), syntax.Perl)
	if err != nil {
		refuse("the pattern %s cannot be enforced: %s; lookaround and backreferences are not supported",
			infer.Quote(pattern), infer.Quote(err.Error()))
	}
	if search {
		anything := &syntax.Regexp{Op: syntax.OpStar, Sub: []*syntax.Regexp{{Op: syntax.OpAnyChar}}}
		parsed = &syntax.Regexp{Op: syntax.OpConcat, Sub: []*syntax.Regexp{anything, parsed, anything}}
	}
	b.spend(expandedSize(parsed))
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		refuse("the pattern %s cannot be enforced: %w", infer.Quote(pattern), err)
	}
	for _, inst := range program.Inst {
		if inst.Op == syntax.InstEmptyWidth && syntax.EmptyOp(inst.Arg)&^(syntax.EmptyBeginText|syntax.EmptyEndText) != 0 {
			refuse(`the pattern %s cannot be enforced: \b, \B and (?m) are not supported`, infer.Quote(pattern))
		}
	}
	return program
}

// withGoEscapes respells JavaScript's \uXXXX.
func withGoEscapes(pattern string) string {
	var out strings.Builder
	for {
		text, rest, _ := strings.Cut(pattern, `\`)
		switch {
		case rest == "":
			return out.String() + pattern
		case rest[0] == 'u' && len(rest) >= 5:
			fmt.Fprintf(&out, `%s\x{%s}`, text, rest[1:5])
			pattern = rest[5:]
		default:
			out.WriteString(text + `\` + rest[:1])
			pattern = rest[1:]
		}
	}
}

func expandedSize(re *syntax.Regexp) int {
	size := 1 + len(re.Rune)
	for _, sub := range re.Sub {
		size += expandedSize(sub)
	}
	return min(size*max(1, re.Min, re.Max), maxSteps+1)
}

// threads are the instructions that a match can have reached.
type threads struct {
	at      string // each as a rune, past the surrogates
	initial bool
}

const firstThread = 0x10000

func (b *builder) determinize(program *syntax.Prog) automaton {
	if len(program.Inst) > unicode.MaxRune-firstThread {
		panic(refusal{errTooComplex})
	}
	classes := make([]class, len(program.Inst))
	for i, inst := range program.Inst {
		classes[i] = classOf(inst)
	}
	return explore(b, threads{string(rune(firstThread + program.Start)), true}, func(t threads) (bool, []move[threads]) {
		var place syntax.EmptyOp
		if t.initial {
			place = syntax.EmptyBeginText
		}
		live, _ := b.follow(program, t, place)
		_, accepts := b.follow(program, t, place|syntax.EmptyEndText)
		var cuts []rune
		for _, pc := range live {
			for _, s := range classes[pc] {
				cuts = append(cuts, s.lo, s.hi+1)
			}
		}
		b.spend(len(cuts))
		slices.Sort(cuts)
		cuts = slices.Compact(cuts)
		next := make([][]rune, len(cuts))
		for _, pc := range live {
			for _, s := range classes[pc] {
				for i, _ := slices.BinarySearch(cuts, s.lo); cuts[i] <= s.hi; i++ {
					b.spend(1)
					next[i] = append(next[i], rune(firstThread+program.Inst[pc].Out))
				}
			}
		}
		var moves []move[threads]
		for i, at := range next {
			if slices.Sort(at); at != nil {
				moves = append(moves, move[threads]{span{cuts[i], cuts[i+1] - 1}, threads{at: string(slices.Compact(at))}})
			}
		}
		return accepts, moves
	})
}

// follow advances threads to the instructions that read a character.
func (b *builder) follow(program *syntax.Prog, t threads, place syntax.EmptyOp) (live []uint32, matched bool) {
	var todo []uint32
	for _, r := range t.at {
		todo = append(todo, uint32(r-firstThread))
	}
	seen := map[uint32]bool{}
	for i := 0; i < len(todo); i++ {
		pc := todo[i]
		if b.spend(1); seen[pc] {
			continue
		}
		seen[pc] = true
		switch inst := program.Inst[pc]; inst.Op {
		case syntax.InstAlt, syntax.InstAltMatch:
			todo = append(todo, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			todo = append(todo, inst.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&^place == 0 {
				todo = append(todo, inst.Out)
			}
		case syntax.InstMatch:
			matched = true
		default:
			live = append(live, pc)
		}
	}
	return live, matched
}

func classOf(inst syntax.Inst) class {
	var spans []span
	if len(inst.Rune) == 1 {
		first := inst.Rune[0]
		spans = []span{{first, first}}
		for r := unicode.SimpleFold(first); r != first && syntax.Flags(inst.Arg)&syntax.FoldCase != 0; r = unicode.SimpleFold(r) {
			spans = append(spans, span{r, r})
		}
	}
	for i := 1; i < len(inst.Rune); i += 2 {
		spans = append(spans, span{inst.Rune[i-1], inst.Rune[i]})
	}
	return newClass(spans)
}
