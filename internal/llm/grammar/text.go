package grammar

import (
	"fmt"
	"strings"

	"neso/internal/llm/jsontree"
)

// primitives are the rules of plain JSON, with the ones that each needs.
var primitives = map[string]struct{ body, needs string }{
	"space":   {`"" | " " | "\x0A" [ \x09]{0,20}`, ""},
	"colon":   {`":" " "?`, ""},
	"comma":   {`"," space`, "space"},
	"hex":     {`[0-9a-fA-F]`, ""},
	"unit":    {`[0-9a-cA-Ce-fE-F] hex{3} | [dD] ([0-7] hex{2} | [89abAB] hex{2} "\\u" [dD] [c-fC-F] hex{2})`, "hex"},
	"char":    {unescaped.String() + ` | "\\" (["\\/bfnrt] | "u" unit)`, "unit"},
	"string":  {`"\"" char* "\""`, "char"},
	"integer": {`"-"? ("0" | [1-9] [0-9]{0,18})`, ""},
	"number":  {`integer ("." [0-9]{1,20})? ([eE] [\-+]? [0-9]{1,2})?`, "integer"},
	"array":   {`"[" space (value (comma value)* space)? "]"`, "comma value"},
	"object":  {`"{" space (string colon value (comma string colon value)* space)? "}"`, "comma colon value"},
	"value":   {`object | array | string | number | "true" | "false" | "null"`, "object array string number"},
}

func (b *builder) primitive(name string) string {
	if key := "primitive " + name; b.named[key] == "" {
		b.named[key] = name
		b.define(name, primitives[name].body)
		for need := range strings.FieldsSeq(primitives[name].needs) {
			b.primitive(need)
		}
	}
	return name
}

const (
	datePattern = `(([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)` +
		`|(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)-02-29)`
	timePattern  = `([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[-+]([01]\d|2[0-3]):[0-5]\d)`
	octetPattern = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	labelPattern = `[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*`
	hostPattern  = labelPattern + `(\.` + labelPattern + `)*`
	pathPattern  = `([\w.~!$&'()*+,;=:@/?-]|%[[:xdigit:]]{2})*`
	uriPattern   = `[a-z][a-z0-9+.-]{0,15}://` + hostPattern + `(:[1-9]\d{0,3})?([/?]` + pathPattern + `)?(#` + pathPattern + `)?`
	clockPattern = `T(\d{1,9}H(\d{1,9}M(\d{1,9}S)?)?|\d{1,9}M(\d{1,9}S)?|\d{1,9}S)`
	groupPattern = `[[:xdigit:]]{1,4}`
)

var formats = map[string]string{
	"date": datePattern, "time": timePattern, "date-time": datePattern + "T" + timePattern,
	"duration": `P(\d{1,9}W|` + clockPattern + `|(\d{1,9}Y(\d{1,9}M(\d{1,9}D)?)?|\d{1,9}M(\d{1,9}D)?|\d{1,9}D)(` + clockPattern + `)?)`,
	"email":    `[\w%+-]+(\.[\w%+-]+)*@(` + labelPattern + `\.)+[a-zA-Z]{2,24}`,
	"hostname": hostPattern, "uri": uriPattern, "uri-reference": uriPattern + `|(/[\w.~-]+)+/?`,
	"ipv4":  octetPattern + `(\.` + octetPattern + `){3}`,
	"ipv6":  ipv6Pattern(),
	"uuid":  `[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`,
	"uuid4": `[[:xdigit:]]{8}-[[:xdigit:]]{4}-4[[:xdigit:]]{3}-[89abAB][[:xdigit:]]{3}-[[:xdigit:]]{12}`,
}

func ipv6Pattern() string {
	groups := func(least, most int) string {
		return groupPattern + "(:" + groupPattern + ")" + counts(least-1, most-1)
	}
	forms := []string{groups(8, 8), "::(" + groups(1, 7) + ")?", groups(7, 7) + "::"}
	for before := 1; before < 7; before++ {
		forms = append(forms, groups(before, before)+"::("+groups(1, 7-before)+")?")
	}
	return strings.Join(forms, "|")
}

// longestCounted bounds a string that has both a pattern and a maxLength: each character
// that is counted multiplies the states, and a shorter string is still valid.
const longestCounted = 256

func (b *builder) string(all []*schema) string {
	length := narrowest(all, func(s *schema) count { return s.length })
	var patterns []pattern
	for _, s := range all {
		patterns = append(patterns, s.patterns...)
	}
	if !length.has(length.least) {
		return never
	} else if patterns == nil {
		return b.rule(`"\"" ` + b.primitive("char") + counts(length.least, length.most) + ` "\""`)
	}
	key := fmt.Sprintf("string %v %#v", length, patterns)
	if b.spend(len(key) / 8); b.named[key] == "" {
		var a automaton
		for _, p := range patterns {
			a = b.intersect(a, b.regex(p))
		}
		if length.most != unbounded {
			length.most = min(length.most, length.least+max(longestCounted, len(a)))
		}
		b.named[key] = b.stringIn(b.intersect(a, b.ofLength(length.least, length.most)))
	}
	return b.named[key]
}

func (b *builder) stringIn(a automaton) string {
	return `"\"" ` + b.automaton(a, spellInJSON) + ` "\""`
}

var unescaped = class{{' ', '!'}, {'#', '['}, {']', anyChar.hi}}

// spellInJSON leaves out the control characters that have no short escape.
func spellInJSON(c class) string {
	alternatives := []string{c.within(unescaped).String()}
	for _, r := range "\"\\\b\f\n\r\t" {
		if c.has(r) {
			escaped := jsontree.Format(string(r))
			alternatives = append(alternatives, quote(escaped[1:len(escaped)-1]))
		}
	}
	return strings.Join(alternatives, " | ")
}
