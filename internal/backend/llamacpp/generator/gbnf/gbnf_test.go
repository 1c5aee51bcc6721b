package gbnf

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func parse(t *testing.T, source string) *Grammar {
	t.Helper()
	g, err := Parse(source, func(text string) (int32, bool) { return 7, text == "<think>" })
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return g
}

// expression writes one language in GBNF and as a regular expression.
func expression(random *rand.Rand, depth int) (grammar, pattern string) {
	if depth == 0 {
		leaf := [][2]string{{`"a"`, `a`}, {`"bé"`, `(?:bé)`}, {`""`, `(?:)`}, {`[a-b]`, `[ab]`}, {`[^a\u00e9]`, `[^aé]`}, {`.`, `.`}}[random.IntN(6)]
		return leaf[0], leaf[1]
	}
	g1, p1 := expression(random, random.IntN(depth))
	g2, p2 := expression(random, depth-1)
	switch random.IntN(3) {
	case 0:
		return "(" + g1 + " |\n" + g2 + ")", "(?:" + p1 + "|" + p2 + ")"
	case 1:
		return "(" + g1 + " " + g2 + ")", "(?:" + p1 + p2 + ")"
	}
	count := []string{"*", "+", "?", "{2}", "{1,3}", "{2,}"}[random.IntN(6)]
	return g2 + count, "(?:" + p2 + count + ")"
}

func TestAgreesWithRegularExpressions(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 400 {
		source, pattern := expression(random, 4)
		g, want := parse(t, "root ::= "+source), regexp.MustCompile("^"+pattern+"$")
		for range 30 {
			text := ""
			for range random.IntN(6) {
				text += []string{"a", "b", "é", "😀"}[random.IntN(4)]
			}
			if got, err := g.Matches(text); err != nil || got != want.MatchString(text) {
				t.Fatalf("%s on %q: %v, %v", source, text, got, err)
			}
		}
	}
}

func TestNestedRulesCommentsAndEscapes(t *testing.T) {
	g := parse(t, "# lists\r\nroot ::=\n  a-list # one\n\na-list ::= \"[\" (item (\",\" item)*)? \"\\]\"\nitem ::= a-list\n | [\\x30-9+-]+ | \"\\\"\\n\"")
	for text, want := range map[string]bool{"[]": true, "[[1,-2],[[]],\"\n]": true, "[[]": false, "[1,]": false, "": false, "[]]": false} {
		if got, err := g.Matches(text); err != nil || got != want {
			t.Errorf("%q: %v, %v", text, got, err)
		}
	}
}

func TestOnlyValidUTF8IsAllowed(t *testing.T) {
	m := parse(t, "root ::= .*").NewMatcher()
	edges := []byte{0, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0, 0xC2, 0xE0, 0xED, 0xEF, 0xF0, 0xF4, 0xF5, 0xFF}
	var walk func(at Cursor, text []byte)
	walk = func(at Cursor, text []byte) {
		for _, b := range edges {
			longer := slices.Concat(text, []byte{b})
			next, ok := m.Advance(at, -1, string([]byte{b}))
			if partial := !utf8.FullRune(longer); ok != (partial || utf8.Valid(longer)) || ok && next.Complete() == partial {
				t.Fatalf("%x: %v", longer, ok)
			} else if partial {
				walk(next, longer)
			}
		}
	}
	walk(m.Start(), nil)

	m = parse(t, `root ::= "é"`).NewMatcher()
	if _, ok := m.Advance(m.Start(), -1, "\xc4"); ok {
		t.Error("began a character that the grammar lacks")
	}
}

func TestTokensMatchByID(t *testing.T) {
	m := parse(t, `root ::= <think> !<[7,9-11]>* <[10]> | "x"`).NewMatcher()
	at := m.Start()
	for _, step := range []struct {
		id      int32
		allowed bool
	}{{8, false}, {7, true}, {8, true}, {7, false}, {11, false}, {12, true}, {10, true}} {
		next, ok := m.Advance(at, step.id, "text")
		if ok != step.allowed || at.Complete() {
			t.Fatalf("%+v: %v", step, ok)
		} else if ok {
			at = next
		}
	}
	if !at.Finished() {
		t.Error("not finished")
	}
}

var badGrammars = map[string]string{
	``:                      `rule "root" is not defined`,
	`root ::= "a" other`:    `rule "other" is not defined`,
	"\nroot = \"a\"":        `line 2, before "= \"a\"": expected ::=`,
	`root ::= "a`:           "ends inside a string",
	`root ::= ("a"`:         "expected )",
	`root ::= *`:            "expected the end of the line",
	`root ::= [z-a]`:        "ends before it begins",
	`root ::= "\q"`:         "not an escape",
	`root ::= "\u12`:        "4 hexadecimal digits",
	"root ::= \"\xff\"":     "not valid UTF-8",
	`root ::= "a"{3,2}`:     "maximum is below",
	`root ::= <nothing>`:    "not one of the model's tokens",
	`root ::= .{9999}{999}`: "expands to over",
	"root ::= a root \"x\" | \"y\"\na ::= b\nb ::= \"\"": `rule "root" is left-recursive`,
	`root ::= "a" | root* "b"`:                           `rule "root" is left-recursive`,
	"root ::= " + strings.Repeat("(", 5000):              "nested too deeply",
}

func TestBadGrammarsAreExplained(t *testing.T) {
	for source, want := range badGrammars {
		if _, err := Parse(source, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %s", source, err, want)
		}
	}
}

func TestExponentialGrammarsAreGivenUp(t *testing.T) {
	if testing.Short() {
		t.Skip("works up to the limits")
	}
	wide := "root ::= r0\nr60 ::= \"a\"\n"
	for i := range 60 {
		wide += fmt.Sprintf("r%d ::= r%d \"b\" | r%[2]d \"c\"\n", i, i+1)
	}
	for _, source := range []string{wide, `root ::= "a" root "b" | "a" root "c" | ""`} {
		if _, err := parse(t, source).Matches(strings.Repeat("a", 60)); !errors.Is(err, errTooHard) {
			t.Errorf("got %v", err)
		}
	}
}

func TestALongTextOutlivesTheCache(t *testing.T) {
	var wide strings.Builder
	for r := range rune(500) {
		wide.WriteRune(0x4E00 + 2*r)
	}
	g := parse(t, "root ::= [a"+wide.String()+"]{5000}")
	if got, err := g.Matches(strings.Repeat("a", 5000)); !got || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
}

func FuzzGrammar(f *testing.F) {
	for source := range badGrammars {
		f.Add(source, "ab")
	}
	f.Add(`root ::= ("a" | [^b-c]{1,2})* <[1-2]>? root?`, "aé")
	f.Fuzz(func(t *testing.T, source, text string) {
		if g, err := Parse(source, nil); err == nil {
			if ok, _ := g.Matches(text); ok && !utf8.ValidString(text) {
				t.Errorf("matched %q", text)
			}
		}
	})
}
