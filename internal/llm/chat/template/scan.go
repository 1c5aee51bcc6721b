package template

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

// A piece is text, with its whitespace already trimmed, or the tokens of a tag.
type piece struct {
	kind   byte // 0 for text, '{' for an expression, '%' for a statement
	line   int
	text   string
	tokens []string
}

var patterns = sync.OnceValue(func() (p struct{ open, token, endRaw, escape *regexp.Regexp }) {
	p.open = regexp.MustCompile(`\{[{%#][-+]?`)
	p.token = regexp.MustCompile(`(?s)^(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?|\w+|[=!<>]=|\*\*|//|.)`)
	p.endRaw = regexp.MustCompile(`\{%[-+]?\s*endraw\s*[-+]?%\}`)
	p.escape = regexp.MustCompile(`(?s)\\(?:x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|[0-7]{1,3}|.)`)
	return p
})

// scan splits source, and applies trim_blocks, lstrip_blocks and the signs on tags.
func scan(source string) ([]piece, error) {
	rest := strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n")
	var pieces []piece
	line, lineStart, raw := 1, true, false
	advance := func(to string) {
		line, rest = line+strings.Count(rest[:len(rest)-len(to)], "\n"), to
	}
	for {
		from := 0
		if end := patterns().endRaw; raw && end.MatchString(rest) {
			from = end.FindStringIndex(rest)[0]
		}
		at := patterns().open.FindStringIndex(rest[from:])
		if at == nil {
			return append(pieces, piece{text: rest, line: line}), nil
		}
		text, opener := rest[:from+at[0]], rest[from+at[0]:from+at[1]]
		kind := opener[1]
		lastLine := strings.LastIndexByte(text, '\n') + 1
		switch {
		case opener[2:] == "-":
			text = strings.TrimRightFunc(text, isSpace)
		case opener[2:] == "" && kind != '{' && (lastLine > 0 || lineStart) && strings.TrimFunc(text[lastLine:], isSpace) == "":
			text = text[:lastLine]
		}
		pieces = append(pieces, piece{text: text, line: line})
		advance(rest[from+at[1]:])

		tokens, sign, after, closed := scanTag(rest, kind)
		if !closed {
			return nil, fmt.Errorf("line %d: %s is not closed", line, opener)
		}
		statement := ""
		if kind == '%' && len(tokens) == 1 {
			statement = tokens[0]
		}
		if raw = statement == "raw"; kind != '#' && !raw && statement != "endraw" {
			pieces = append(pieces, piece{kind: kind, line: line, tokens: tokens})
		}
		lineStart = false
		if sign == "-" {
			after = strings.TrimLeftFunc(after, isSpace)
		} else if sign == "" && kind != '{' && !raw {
			after, lineStart = strings.CutPrefix(after, "\n")
		}
		advance(after)
	}
}

// scanTag reads up to the end of a tag, and returns the sign on that end.
func scanTag(rest string, kind byte) (tokens []string, sign, after string, closed bool) {
	if kind == '#' {
		comment, after, closed := strings.Cut(rest, "#}")
		if strings.HasSuffix(comment, "-") || strings.HasSuffix(comment, "+") {
			sign = comment[len(comment)-1:]
		}
		return nil, sign, after, closed
	}
	closer := "%}"
	if kind == '{' {
		closer = "}}"
	}
	for braces := 0; ; {
		if rest = strings.TrimLeftFunc(rest, isSpace); rest == "" {
			return nil, "", "", false
		}
		for _, sign := range []string{"", "-", "+"} {
			if after, ok := strings.CutPrefix(rest, sign+closer); ok && braces <= 0 {
				return tokens, sign, after, true
			}
		}
		token := patterns().token.FindString(rest)
		rest = rest[len(token):]
		switch {
		case token == "{":
			braces++
		case token == "}":
			braces--
		case isString(token):
			token = literal(unescape(token[1 : len(token)-1]))
		}
		tokens = append(tokens, token)
	}
}

// isSpace is Python's str.isspace.
func isSpace(r rune) bool { return unicode.IsSpace(r) || 0x1c <= r && r <= 0x1f }

func isString(token string) bool { return len(token) > 1 && (token[0] == '"' || token[0] == '\'') }

func unescape(text string) string {
	return patterns().escape.ReplaceAllStringFunc(text, func(escape string) string {
		switch c := escape[1]; {
		case c == '\n':
			return ""
		case c == '\'' || c == '"':
			return escape[1:]
		case '0' <= c && c <= '7':
			code, _ := strconv.ParseInt(escape[1:], 8, 32)
			return string(rune(code))
		}
		if r, _, _, err := strconv.UnquoteChar(escape, 0); err == nil {
			return string(r)
		}
		return escape
	})
}

var literalEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// literal quotes text with only the escapes that the engine knows.
func literal(text string) string { return `"` + literalEscapes.Replace(text) + `"` }
