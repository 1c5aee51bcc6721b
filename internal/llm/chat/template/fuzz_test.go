package template

import (
	"errors"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"neso/internal/llm/jsontree"
)

// Scanning and rewriting fail only on purpose. What they give is not run, as a template may loop
// or take all memory: that is why it has a process of its own.
func FuzzRewrite(f *testing.F) {
	for _, name := range []string{"whitespace", "printing", "control", "filters", "strings"} {
		source, err := os.ReadFile("testdata/" + name + ".jinja")
		if err != nil {
			f.Fatal(err)
		}
		for line := range strings.Lines(string(source)) {
			f.Add(line)
		}
	}
	f.Fuzz(func(t *testing.T, source string) {
		defer func() {
			if cause, ok := recover().(error); ok {
				if _, isBug := errors.AsType[runtime.Error](cause); isBug {
					t.Error(cause)
				}
			}
		}()
		pieces, err := scan(source)
		if err != nil {
			return
		}
		lines := 1 + strings.Count(source, "\n") + strings.Count(source, "\r")
		if got := 1 + strings.Count(rewrite(pieces), "\n"); got > lines {
			t.Errorf("%d lines became %d, so errors would name the wrong one", lines, got)
		}
	})
}

// Text comes out as it went in: outside tags, as a string literal, and as a variable.
func FuzzText(f *testing.F) {
	f.Add("a \"b\" 'c' \\n\n\t{ }} %} #} é\x00\x7f")
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) {
			t.Skip("a template is read from JSON")
		}
		plain := strings.NewReplacer("{", "{ ", "\r", "").Replace(text) + "|"
		compiled, err := Compile(plain + "{{ " + strconv.QuoteToASCII(text) + " }}|{{ text }}|")
		if err != nil {
			t.Fatal(err)
		}
		got, err := compiled.Render(jsontree.NewObject("text", text), time.Time{})
		if want := plain + text + "|" + text + "|"; got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	})
}
