// Package grammar writes the GBNF that constrains a model's output.
//
// A grammar allows only what its source does, but not all of that: a JSON object's
// properties come in their schema's order, and whitespace and digits are bounded.
package grammar

import (
	"errors"
	"fmt"
	"strings"

	"neso/internal/infer"
	"neso/internal/llm"
)

const (
	maxSource = 1 << 20
	maxOutput = 4 << 20
	// maxSteps bounds the work on one source, to a fraction of a second.
	maxSteps = 2_000_000
)

// For returns a grammar that starts at the rule root. Errors are infer.InvalidArgument.
// A client's own grammar is left for the matcher to check, which knows the tokens that it may name.
func For(s llm.Structure) (gbnf string, err error) {
	subject := "structured output"
	defer func() {
		if cause := recover(); cause != nil {
			refused, ok := cause.(refusal)
			if !ok {
				panic(cause)
			}
			err = infer.Invalidf("%s: %w", subject, refused.error)
		}
	}()
	size, kinds := len(s.JSON)+len(s.Regex)+len(s.Grammar), 0
	for _, choice := range s.Choice {
		size += len(choice) + 1
	}
	for _, set := range []bool{len(s.JSON) > 0, s.JSONObject, len(s.Choice) > 0, s.Regex != "", s.Grammar != ""} {
		if set {
			kinds++
		}
	}
	if kinds != 1 {
		refuse("set exactly one of json, json_object, choice, regex and grammar")
	} else if size > maxSource {
		refuse("it is over %d MiB", maxSource>>20)
	}

	b := newBuilder()
	switch {
	case len(s.JSON) > 0:
		subject = "JSON schema"
		b.define("root", b.schema(s.JSON))
	case s.JSONObject:
		b.define("root", b.primitive("object"))
	case len(s.Choice) > 0:
		subject = "choice"
		choices := make([]string, len(s.Choice))
		for i, choice := range s.Choice {
			choices[i] = quote(choice)
		}
		b.define("root", strings.Join(choices, " | "))
	case s.Regex != "":
		subject = "regex"
		b.define("root", b.automaton(b.regex(pattern{source: s.Regex}), class.String))
	default:
		return s.Grammar, nil
	}
	rules := parse(b.text.String())
	prune(rules)
	return format(reachable(rules[0])), nil
}

// A refusal is a panic that For turns into an error.
type refusal struct{ error }

func refuse(format string, args ...any) { panic(refusal{fmt.Errorf(format, args...)}) }

var errTooComplex = errors.New("it is too complex; simplify it")

// A builder writes rules. Its methods return GBNF expressions that can stand in a sequence.
type builder struct {
	text  strings.Builder
	rules int
	steps int
	// named has the rule for each primitive, expression and conjunction of schemas.
	named map[string]string
	// automata are those of the patterns that have been read.
	automata map[pattern]automaton
}

func newBuilder() *builder {
	return &builder{named: map[string]string{}, automata: map[pattern]automaton{}}
}

func (b *builder) spend(steps int) {
	if b.steps += steps; b.steps > maxSteps || b.text.Len() > maxOutput {
		panic(refusal{errTooComplex})
	}
}

func (b *builder) newName() string {
	b.rules++
	return fmt.Sprintf("r%d", b.rules)
}

func (b *builder) define(name, expression string) {
	b.text.WriteString(name + " ::= " + expression + "\n")
	b.spend(1 + len(expression)/8)
}

// never matches nothing. Pruning removes whatever needs it.
const never = "[]"

// rule names a choice among alternatives.
func (b *builder) rule(alternatives ...string) string {
	if len(alternatives) == 0 {
		return never
	}
	expression := strings.Join(alternatives, " | ")
	name := b.named[expression]
	if name == "" {
		name = b.newName()
		b.named[expression] = name
		b.define(name, expression)
	}
	return name
}
