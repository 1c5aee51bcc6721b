package grammar

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"neso/internal/backend/llamacpp/generator/gbnf"
	"neso/internal/infer"
	"neso/internal/llm"
)

func TestOtherStructures(t *testing.T) {
	for _, c := range []struct {
		structure llm.Structure
		good, bad []string
	}{
		{llm.Structure{JSONObject: true}, []string{`{}`, `{"a": [{"b": 1}]}`}, []string{`[]`, `1`, `{a: 1}`}},
		{llm.Structure{Choice: []string{"yes", "", "^[\"n\\o\"]\n😀"}}, []string{"yes", "", "^[\"n\\o\"]\n😀"}, []string{"y", "yes "}},
		{llm.Structure{Grammar: "# mine\nroot ::= \"a\"+"}, []string{"aa"}, []string{""}},
	} {
		_, accepts := compile(t, c.structure)
		for i, text := range append(c.good, c.bad...) {
			if accepts(text) != (i < len(c.good)) {
				t.Errorf("%+v: %q accepted: %t", c.structure, text, accepts(text))
			}
		}
	}
}

func TestRegexesAgreeWithGo(t *testing.T) {
	texts := []string{""}
	for i := 0; len(texts[i]) < 4; i++ {
		for _, r := range "abK-\n" {
			texts = append(texts, texts[i]+string(r))
		}
	}
	for _, pattern := range []string{`(a*)*b`, `(a|ab)(b?){2}`, `^a$|b$`, `(?i)k+A`, `[^a]{2,3}`, `.\W?`, `(?s)a.`, `a^b|-`, `\pL+`, `()`} {
		source, accepts := compile(t, llm.Structure{Regex: pattern})
		whole := regexp.MustCompile(`^(?:` + pattern + `)$`)
		for _, text := range append(samples(source, 20), texts...) {
			if accepts(text) != whole.MatchString(text) {
				t.Errorf("%s: %q accepted: %t", pattern, text, accepts(text))
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	schema := func(text string) llm.Structure { return llm.Structure{JSON: []byte(text)} }
	for want, s := range map[string]llm.Structure{
		"exactly one":                   {JSONObject: true, Regex: "a"},
		"over 1 MiB":                    {Grammar: strings.Repeat(" ", maxSource+1)},
		"without NUL":                   {Choice: []string{"a\x00"}},
		"lookaround":                    {Regex: `(?=a)b`},
		`\b`:                            {Regex: `\ba`},
		"regex: no output":              {Regex: `a$b`},
		"unexpected end":                schema(`{"type":`),
		"levels deep":                   schema(strings.Repeat(`{"items":`, 200) + `{}` + strings.Repeat(`}`, 200)),
		"'#/items' must be a schema":    schema(`{"items": 3}`),
		"'not' at '#/properties/a'":     schema(`{"properties": {"a": {"not": {}}}}`),
		"'uniqueItems' at '#/$defs/a'":  schema(`{"$ref": "#/$defs/a", "$defs": {"a": {"uniqueItems": true}}}`),
		"'patternProperties'":           schema(`{"patternProperties": {"a": {}}}`),
		"'propertyNames'":               schema(`{"properties": {"a": {}}, "propertyNames": {"maxLength": 0}}`),
		"'minProperties'":               schema(`{"minProperties": 2}`),
		"'maxProperties'":               schema(`{"properties": {"a": {}, "b": {}}, "maxProperties": 1}`),
		"'multipleOf'":                  schema(`{"multipleOf": 2.5}`),
		"'format' at '#' is 'colour'":   schema(`{"format": "colour"}`),
		"'type' at '#' is 'str'":        schema(`{"type": "str"}`),
		"'minLength' at '#' must be":    schema(`{"minLength": -1}`),
		"'required' at '#' must be":     schema(`{"required": true}`),
		"'oneOf' at '#'":                schema(`{"oneOf": [{"type": "integer"}, {"type": "number"}]}`),
		"'enum' or 'const'":             schema(`{"enum": [[1]], "minItems": 2}`),
		"'other.json', which is no":     schema(`{"$ref": "other.json"}`),
		"schema: no output can satisfy": schema(`{"type": "integer", "minimum": 1.2, "maximum": 1.8}`),
		"leads back to its own schema":  schema(`{"anyOf": [{"$ref": "#"}, {"type": "null"}]}`),
	} {
		if _, err := For(s); infer.CodeOf(err) != infer.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an invalid argument with %q", err, want)
		}
	}
}

func TestWorkIsBounded(t *testing.T) {
	if testing.Short() {
		t.Skip("spends the whole allowance several times")
	}
	var chain, choices, counted []string
	for i := range 5000 {
		chain = append(chain, fmt.Sprintf(`"%d": {"items": {"$ref": "#/$defs/%d"}}`, i, i+1))
		choices = append(choices, `{"anyOf": [{"minimum": 1}, {"maximum": 2}]}`)
		counted = append(counted, fmt.Sprintf(`{"minLength": %d, "maxLength": %d}`, i, i+900))
	}
	for _, s := range []llm.Structure{
		{Regex: `.*a.{40}`},
		{Regex: `(\pL{1000}|\pN{999})+`},
		{JSON: []byte(`{"$ref": "#/$defs/0", "$defs": {` + strings.Join(chain, ",") + `}}`)},
		{JSON: []byte(`{"allOf": [` + strings.Join(choices[:40], ",") + `]}`)},
		{JSON: []byte(`{"anyOf": [` + strings.Join(counted, ",") + `]}`)},
	} {
		if _, err := For(s); err == nil || !strings.Contains(err.Error(), "too complex") {
			t.Errorf("%.40s%.40s: got %v", s.Regex, s.JSON, err)
		}
	}
}

// FuzzFor reads its input as a schema and as a pattern.
func FuzzFor(f *testing.F) {
	for _, name := range []string{"properties", "additional", "map", "enum, narrowed", "tuple", "search", "number range", "tagged union", "allOf", "recursion"} {
		f.Add(schemaCases[name][0])
	}
	f.Add(`(?i)[a-c]{2,}\d*|^x$`)
	f.Fuzz(func(t *testing.T, input string) {
		for _, s := range []llm.Structure{{JSON: []byte(input)}, {Regex: input}} {
			source, err := For(s)
			if err != nil {
				if infer.CodeOf(err) != infer.InvalidArgument {
					t.Fatal(err)
				}
				continue
			}
			if _, err := gbnf.Parse(source, nil); err != nil {
				t.Fatalf("%v in\n%s", err, source)
			}
			for _, text := range samples(source, 3) {
				if s.JSON != nil && !json.Valid([]byte(text)) {
					t.Fatalf("wrote %q", text)
				}
			}
		}
	})
}
