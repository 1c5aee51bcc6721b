package template

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

func isOwnMethod(name string) bool {
	return stringMethods[name] != nil || slices.Contains([]string{"items", "keys", "values", "get"}, name)
}

// callMethod takes a receiver, a name and the arguments. As in Python, a dictionary's
// method wins over its key of that name: schemas have one called items.
func callMethod(c call) (jinja.Value, error) {
	receiver, name, c := c.args[0], c.args[1].AsString(), call{c.args[2:], c.named}
	switch {
	case receiver.IsString() && stringMethods[name] != nil:
		return stringMethods[name](receiver.AsString(), c), nil
	case !receiver.IsDict():
	case name == "items":
		return jinja.NewList(pairs(receiver.AsDict())), nil
	case name == "keys":
		return jinja.NewList(elements(receiver)), nil
	case name == "values":
		values := pairs(receiver.AsDict())
		for i, pair := range values {
			values[i] = pair.AsList().Get(1)
		}
		return jinja.NewList(values), nil
	case name == "get":
		if value, ok := receiver.AsDict().Get(str(c.get(0, ""))); ok {
			return value, nil
		} else if len(c.args) > 1 {
			return c.args[1], nil
		}
		return jinja.None(), nil
	}
	return jinja.None(), fmt.Errorf("%.40q has no method %s", str(receiver), name)
}

type stringMethod func(string, call) jinja.Value

var stringMethods = map[string]stringMethod{
	"strip": trimming(strings.TrimFunc), "lstrip": trimming(strings.TrimLeftFunc), "rstrip": trimming(strings.TrimRightFunc),
	"startswith": affixed(strings.HasPrefix), "endswith": affixed(strings.HasSuffix),
	"removeprefix": removing(strings.TrimPrefix), "removesuffix": removing(strings.TrimSuffix),
	"find": finding(strings.Index), "rfind": finding(strings.LastIndex),
	"isdigit": every(unicode.IsDigit), "isalpha": every(unicode.IsLetter), "isspace": every(isSpace),
	"isalnum": every(func(r rune) bool { return unicode.IsLetter(r) || unicode.IsNumber(r) }),
	"split": func(s string, c call) jinja.Value {
		return jinja.NewList(stringValues(split(s, str(orEmpty(c.get(0, "sep"))), c.get(1, "maxsplit"))))
	},
	"rsplit": func(s string, c call) jinja.Value {
		parts := split(reversed(s), reversed(str(orEmpty(c.get(0, "sep")))), c.get(1, "maxsplit"))
		for i, part := range parts {
			parts[i] = reversed(part)
		}
		slices.Reverse(parts)
		return jinja.NewList(stringValues(parts))
	},
	"splitlines": func(s string, c call) jinja.Value {
		lines := slices.Collect(strings.Lines(s))
		for i, line := range lines {
			if !c.get(0, "keepends").IsTruthy() {
				lines[i] = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
			}
		}
		return jinja.NewList(stringValues(lines))
	},
	"join": func(s string, c call) jinja.Value {
		joined, _ := join(call{args: []jinja.Value{c.get(0, ""), jinja.NewString(s)}})
		return joined
	},
	"capitalize": func(s string, _ call) jinja.Value {
		_, size := utf8.DecodeRuneInString(s)
		return jinja.NewString(strings.ToTitle(s[:size]) + strings.ToLower(s[size:]))
	},
	"title": func(s string, _ call) jinja.Value {
		inWord := false
		return jinja.NewString(strings.Map(func(r rune) rune {
			change := unicode.ToTitle
			if inWord {
				change = unicode.ToLower
			}
			inWord = unicode.IsUpper(r) || unicode.IsLower(r)
			return change(r)
		}, s))
	},
}

func orEmpty(v jinja.Value) jinja.Value {
	if v.IsNone() {
		return jinja.Undefined()
	}
	return v
}

func trimming(trim func(string, func(rune) bool) string) stringMethod {
	return func(s string, c call) jinja.Value {
		if chars := c.get(0, "chars"); given(chars) {
			return jinja.NewString(trim(s, func(r rune) bool { return strings.ContainsRune(str(chars), r) }))
		}
		return jinja.NewString(trim(s, isSpace))
	}
}

func affixed(has func(string, string) bool) stringMethod {
	return func(s string, c call) jinja.Value {
		affixes := []jinja.Value{c.get(0, "")}
		if affixes[0].IsList() {
			affixes = elements(affixes[0])
		}
		s, _ = window(s, c)
		return jinja.NewBool(slices.ContainsFunc(affixes, func(affix jinja.Value) bool { return has(s, str(affix)) }))
	}
}

func removing(remove func(string, string) string) stringMethod {
	return func(s string, c call) jinja.Value { return jinja.NewString(remove(s, str(c.get(0, "")))) }
}

func finding(index func(string, string) int) stringMethod {
	return func(s string, c call) jinja.Value {
		s, start := window(s, c)
		at := index(s, str(c.get(0, "")))
		if at >= 0 {
			at = start + utf8.RuneCountInString(s[:at])
		}
		return jinja.NewInt(int64(at))
	}
}

// window applies the optional start and end that follow a method's first argument.
func window(s string, c call) (_ string, start int) {
	if len(c.args) < 2 {
		return s, 0
	}
	runes := []rune(s)
	bounds := []int{0, len(runes)}
	for i := range bounds {
		if bound := c.get(i+1, ""); given(bound) {
			if bounds[i] = min(int(number(bound)), len(runes)); bounds[i] < 0 {
				bounds[i] = max(0, bounds[i]+len(runes))
			}
		}
	}
	return string(runes[bounds[0]:max(bounds[0], bounds[1])]), bounds[0]
}

func every(is func(rune) bool) stringMethod {
	return func(s string, _ call) jinja.Value { return jinja.NewBool(s != "" && strings.TrimFunc(s, is) == "") }
}

// split takes an empty separator for runs of whitespace.
func split(s, separator string, maxSplit jinja.Value) (parts []string) {
	limit := -1
	if given(maxSplit) && number(maxSplit) >= 0 {
		limit = int(number(maxSplit)) + 1
	}
	if separator != "" {
		return strings.SplitN(s, separator, limit)
	}
	for s = strings.TrimLeftFunc(s, isSpace); s != ""; s = strings.TrimLeftFunc(s, isSpace) {
		end := strings.IndexFunc(s, isSpace)
		if end < 0 || len(parts) == limit-1 {
			end = len(s)
		}
		parts, s = append(parts, s[:end]), s[end:]
	}
	return parts
}

func reversed(s string) string {
	runes := []rune(s)
	slices.Reverse(runes)
	return string(runes)
}
