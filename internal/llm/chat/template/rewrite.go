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

func expression(tokens []string) string { return (&rewriter{tokens}).sequence("") }

// A rewriter knows operands, and passes the operators between them on to the engine.
type rewriter struct{ tokens []string }

func (r *rewriter) peek() string {
	if len(r.tokens) == 0 {
		return ""
	}
	return r.tokens[0]
}

func (r *rewriter) next() string {
	token := r.peek()
	r.tokens = r.tokens[min(1, len(r.tokens)):]
	return token
}

var closers = map[string]string{"(": ")", "[": "]", "{": "}"}

func startsOperand(token string) bool {
	switch token {
	case "", "and", "or", "not", "if", "else", "in", "is":
		return false
	}
	c := token[0]
	return isString(token) || closers[token] != "" || c == '_' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}

// sequence rewrites up to closer, which it consumes.
func (r *rewriter) sequence(closer string) string {
	var words []string
	for previous := ""; r.peek() != closer && r.peek() != ""; {
		if !startsOperand(r.peek()) {
			previous = r.next()
			words = append(words, previous)
			continue
		}
		operand := r.operand()
		arithmetic := []string{"*", "/", "//", "%", "**", "-"}
		if (previous == "~" || r.peek() == "~") && !slices.Contains(arithmetic, previous) && !slices.Contains(arithmetic, r.peek()) {
			operand = ownPrefix + "string(" + operand + ")"
		}
		words, previous = append(words, operand), ""
	}
	if r.next() != closer {
		panic(fmt.Sprintf("expected %q after %s", closer, strings.Join(words, " ")))
	}
	if len(words) > 0 && words[len(words)-1] == "," && closer != ")" {
		words = words[:len(words)-1]
	}
	return strings.Join(words, " ")
}

func (r *rewriter) bracketed() string {
	open := r.next()
	return open + r.sequence(closers[open]) + " " + closers[open]
}

// arguments returns a call's, each after a comma, if a call comes next.
func (r *rewriter) arguments() string {
	if r.peek() != "(" {
		return ""
	}
	r.next()
	if list := strings.TrimSuffix(r.sequence(")"), ","); list != "" {
		return ", " + list
	}
	return ""
}

// primary rewrites an atom with its attributes, subscripts and calls.
func (r *rewriter) primary() (text string) {
	if closers[r.peek()] != "" {
		text = r.bracketed()
	} else {
		for text = r.next(); isString(text) && isString(r.peek()); {
			text = text[:len(text)-1] + r.next()[1:]
		}
	}
	for {
		switch r.peek() {
		case "[":
			text += r.bracketed()
		case "(":
			text += "(" + strings.TrimPrefix(r.arguments(), ", ") + ")"
		case ".":
			r.next()
			switch name := r.next(); {
			case r.peek() == "(" && isOwnMethod(name):
				text = fmt.Sprintf("%smethod(%s, %q%s)", ownPrefix, text, name, r.arguments())
			case name != "" && '0' <= name[0] && name[0] <= '9':
				text += "[" + name + "]"
			default:
				text += "." + name
			}
		default:
			return text
		}
	}
}

// operand rewrites a primary with its filters and tests.
func (r *rewriter) operand() string {
	text := r.primary()
	for r.peek() == "|" || r.peek() == "is" {
		if r.next() == "|" {
			name := r.next()
			if filters[name] != nil {
				name = ownPrefix + name
			}
			text += " | " + name + "(" + strings.TrimPrefix(r.arguments(), ", ") + ")"
			continue
		}
		name, wanted := r.next(), true
		if name == "not" {
			name, wanted = r.next(), false
		}
		var args string
		if r.peek() != "(" && startsOperand(r.peek()) {
			args = ", " + r.primary()
		} else {
			args = r.arguments()
		}
		text += fmt.Sprintf(" | %stest(%q, %t%s)", ownPrefix, name, wanted, args)
	}
	return text
}
