package template

import (
	"fmt"
	"slices"
	"strings"
)

// rewrite writes pieces as source for the engine, each on its original line.
func rewrite(pieces []piece) string {
	var out strings.Builder
	var blockFilters [][]string
	line := 1
	for i, p := range pieces {
		if p.line > line {
			out.WriteString("{#" + strings.Repeat("\n", p.line-line) + "#}")
			line = p.line
		}
		statement := func(format string, args ...any) { out.WriteString("{% " + fmt.Sprintf(format, args...) + " %}") }
		output := func(tokens []string) { out.WriteString("{{ " + ownPrefix + "string(" + expression(tokens) + ") }}") }
		unpack := func(names []string) {
			for position, name := range names {
				statement("set %s = %stuple[%d]", name, ownPrefix, position)
			}
		}
		switch keyword := p.keyword(); {
		case p.kind == 0:
			if p.text != "" {
				out.WriteString("{{ " + literal(p.text) + " }}")
			}
		case p.kind == '{':
			output(p.tokens)
		case keyword == "generation" || keyword == "endgeneration": // they mark text for training
		case keyword == "filter":
			blockFilters = append(blockFilters, p.tokens[1:])
			statement("set %sblock", ownPrefix)
		case keyword == "endfilter" && len(blockFilters) > 0:
			last := len(blockFilters) - 1
			statement("endset")
			output(append([]string{ownPrefix + "block", "|"}, blockFilters[last]...))
			blockFilters = blockFilters[:last]
		case keyword == "for":
			// The engine lets one turn of a loop see what the last one set. Jinja does not.
			names := assignedIn(pieces[i:])
			for _, name := range names {
				statement("set %s%d%s = %[3]s", ownPrefix, i, name)
			}
			head, unpacked := p.loopHead()
			statement("for %s", expression(head))
			unpack(unpacked)
			for _, name := range names {
				statement("set %[3]s = %[1]s%[2]d%[3]s", ownPrefix, i, name)
			}
		case keyword == "set" && len(p.tokens) > 2 && p.tokens[2] == "," && slices.Contains(p.tokens, "="):
			statement("set %stuple = (%s)", ownPrefix, expression(p.tokens[slices.Index(p.tokens, "=")+1:]))
			unpack(p.targets())
		default:
			statement("%s %s", keyword, expression(p.tokens[min(1, len(p.tokens)):]))
		}
	}
	return out.String()
}

func (p piece) keyword() string {
	if p.kind != '%' || len(p.tokens) == 0 {
		return ""
	}
	return p.tokens[0]
}

// targets are the plain names that a set or a for binds.
func (p piece) targets() (names []string) {
	for _, token := range p.tokens[1:] {
		switch token {
		case ".":
			return nil
		case "=", "in", "|":
			return names
		case ",", "(", ")":
		default:
			names = append(names, token)
		}
	}
	return names
}

// loopHead gives a loop one variable, from which the body must unpack the names, if it had
// several: the engine unpacks only pairs, and not for the loop's condition.
func (p piece) loopHead() (head, names []string) {
	in := slices.Index(p.tokens, "in")
	if names = p.targets(); len(names) < 2 || in < 0 {
		return p.tokens[1:], nil
	}
	head = []string{ownPrefix + "tuple"}
	depth, inCondition := 0, false
	for _, token := range p.tokens[in:] {
		switch position := slices.Index(names, token); {
		case closers[token] != "":
			depth++
		case token == ")" || token == "]" || token == "}":
			depth--
		case token == "if" && depth == 0:
			inCondition = true
		case inCondition && position >= 0 && !slices.Contains([]string{".", "|", "is"}, head[len(head)-1]):
			token = fmt.Sprintf("%stuple[%d]", ownPrefix, position)
		}
		head = append(head, token)
	}
	return head, names
}

// assignedIn lists what the body of the loop at pieces[0] sets, other than its own variables.
func assignedIn(pieces []piece) (names []string) {
	depth := 0
	for _, p := range pieces {
		switch p.keyword() {
		case "for":
			depth++
		case "endfor":
			depth--
		case "set":
			if depth == 1 {
				names = append(names, p.targets()...)
			}
		}
		if depth == 0 {
			break
		}
	}
	slices.Sort(names)
	own := pieces[0].targets()
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return slices.Contains(own, name) })
}
