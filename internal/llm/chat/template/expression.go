package template

import (
	"fmt"
	"slices"
	"strings"
)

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
		panic(fmt.Sprintf("expected %q after %s", closer, strings.Join(words, " "))) // Compile recovers it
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
	var text strings.Builder
	text.WriteString(r.primary())
	for r.peek() == "|" || r.peek() == "is" {
		if r.next() == "|" {
			name := r.next()
			if filters[name] != nil {
				name = ownPrefix + name
			}
			text.WriteString(" | " + name + "(" + strings.TrimPrefix(r.arguments(), ", ") + ")")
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
		fmt.Fprintf(&text, " | %stest(%q, %t%s)", ownPrefix, name, wanted, args)
	}
	return text.String()
}
