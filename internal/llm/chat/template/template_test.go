package template

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"neso/internal/llm/jsontree"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func render(t *testing.T, source string) (string, error) {
	t.Helper()
	variables, err := jsontree.Parse([]byte(read(t, "testdata/variables.json")))
	if err != nil {
		t.Fatal(err)
	}
	compiled, err := Compile(source)
	if err != nil {
		return "", err
	}
	return compiled.Render(variables.(*jsontree.Object), time.Date(2031, 3, 4, 17, 6, 7, 0, time.UTC))
}

// testdata/expect.py writes the expected texts.
func TestAgreesWithTransformers(t *testing.T) {
	for _, name := range []string{"whitespace", "printing", "control", "filters", "strings"} {
		t.Run(name, func(t *testing.T) {
			source, want := read(t, "testdata/"+name+".jinja"), read(t, "testdata/"+name+".txt")
			for _, source := range []string{source, strings.ReplaceAll(source, "\n", "\r\n")} {
				got, err := render(t, source)
				if diff := cmp.Diff(strings.Split(want, "\n"), strings.Split(got, "\n")); err != nil || diff != "" {
					t.Fatalf("%v (-want +got)\n%s", err, diff)
				}
			}
		})
	}
}

func TestRaiseException(t *testing.T) {
	_, err := render(t, `{% macro m() %}{{ raise_exception('no ' + messages[0].role) }}{% endmacro %}{{ m() | trim }}`)
	if refusal, _ := errors.AsType[Refusal](err); refusal != "no system" {
		t.Errorf("got %#v", err)
	}
}

func TestMistakesAreErrors(t *testing.T) {
	for source, want := range map[string]string{
		"a\n\n{{ b":                  "line 3: {{ is not closed",
		"a\n{# b\n#}\n{% frobble %}": "line 4",
		"{{ (1 }}":                   `expected ")"`,
		"{% if true %}":              "if",
		"{{ 1 | frobble }}":          "frobble",
		"{{ 1 is frobble }}":         "frobble",
		"{{ messages.split(',') }}":  "no method split",
		"{{ 1 is divisibleby 0 }}":   "divide by zero",
		"{{ nothing() }}":            "nothing is not callable",
	} {
		if _, err := render(t, source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", source, err, want)
		}
	}
}

func TestFilesAreOutOfReach(t *testing.T) {
	path := filepath.Join(t.TempDir(), "other.jinja")
	if err := os.WriteFile(path, []byte("private"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, statement := range []string{"include 'PATH'", "extends 'PATH'", "import 'PATH' as m", "from 'PATH' import m"} {
		if got, err := render(t, "{% "+strings.Replace(statement, "PATH", path, 1)+" %}"); err == nil {
			t.Errorf("%s rendered %q", statement, got)
		}
	}
}
