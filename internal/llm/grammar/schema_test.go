package grammar

import (
	"fmt"
	"strings"
	"testing"

	"neso/internal/llm"
)

// Each schema comes with documents. The validator says which of them the grammar must accept.
var schemaCases = map[string][]string{
	"anything": {`{}`, `{"a": [1, -2.5e+3, null, true], "b": {}}`, `"\u00e9\n\ud83d\ude00é"`, `01`, `[1,]`, "\"\n\""},
	"types":    {`{"type": ["integer", "null", "boolean"]}`, `-12`, `null`, `false`, `1.5`, `"1"`},
	"properties": {
		`{"type": "object", "properties": {"z": {"type": "string"}, "a\"b": {"type": "integer"}, "m": {"type": "null"}, "k": {}},
		  "required": ["a\"b"], "additionalProperties": false}`,
		`{"a\"b":1}`, "{\n  \"z\": \"\",\n  \"a\\\"b\": 1,\n  \"k\": []\n}", `{"z": "x"}`, `{}`, `{"a\"b": 1, "other": 1}`, `{"a\"b": 1,}`,
	},
	"all optional":       {`{"properties": {"a": {"const": 1}, "b": false, "c": {"const": 3}}}`, `{}`, `{"c": 3}`, `{"a": 1, "c": 3}`, `{"b": 1}`},
	"required, unlisted": {`{"type": "object", "required": ["a"], "additionalProperties": {"type": "boolean"}}`, `{"a": true, "b": false}`, `{"b": true}`},
	"additional": {
		`{"type": "object", "properties": {"ab": {"type": "string"}}, "additionalProperties": {"type": "integer"}}`,
		`{"ab": "", "a": 1, "abc": 2, "": 3}`, `{"ab": 1}`, `{"x": ""}`, `{"\u0061b": 1}`,
	},
	"map": {
		`{"type": "object", "propertyNames": {"enum": ["x", "y", "z"]}, "minProperties": 1, "maxProperties": 2}`,
		`{"y": 1, "x": 2}`, `{}`, `{"w": 1}`, `{"x": 1, "y": 1, "z": 1}`,
	},
	"enum":            {`{"enum": ["a\\b", 1.5, null, {"k": [1, {}]}]}`, `"a\\b"`, `1.5`, `null`, `{"k":[1, {}]}`, `"a"`},
	"enum, narrowed":  {`{"type": ["string", "integer"], "enum": ["a", "abc", "xyz", 1, 8, 9, 9.5], "minLength": 2, "pattern": "b", "minimum": 2, "multipleOf": 3}`, `"abc"`, `9`, `"a"`, `"xyz"`, `8`, `9.5`},
	"array":           {`{"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 3}`, `[true,false]`, `[true]`, `[true, true, true]`, `[true,true,true,true]`},
	"empty array":     {`{"type": "array", "maxItems": 0}`, `[]`, `[1]`},
	"tuple":           {`{"prefixItems": [{"const": 1}, {"const": 2}, {"const": 3}], "items": false, "minItems": 2}`, `[1]`, `[1, 2]`, `[1, 2, 3]`, `[1, 2, 3, 4]`, `[1, 3]`},
	"tuple with rest": {`{"prefixItems": [{"const": 1}, {"const": 2}], "items": {"const": 0}, "maxItems": 3}`, `[]`, `[1]`, `[1,2,0]`, `[1,0]`, `[1,2,0,0]`},
	"length":          {`{"type": "string", "minLength": 2, "maxLength": 3}`, `"世界"`, `"\ud83d\ude00"`, `"a\n\""`, `"abcd"`},
	"long length":     {`{"type": "string", "minLength": 1001, "maxLength": 3500}`, text(1000), text(1001), text(2001), text(3001), text(3500), text(3501)},
	"pattern":         {`{"type": "string", "pattern": "^[A-Z]{2}-\\d+(\"|\\\\|\\n)?$"}`, `"AB-12"`, `"AB-1\""`, `"AB-1\\"`, `"AB-1\n"`, `"AB-"`, `"xAB-1"`},
	"search":          {`{"type": "string", "pattern": "^a|b$|cc", "maxLength": 4}`, `"axx"`, `"xxb"`, `"xccx"`, `"xax"`, `"axxxx"`},
	"date-time":       {`{"format": "date-time"}`, `"2024-02-29T23:59:59.5+01:00"`, `"2100-02-29T00:00:00Z"`, `"2000-02-29T00:00:00Z"`, `"2023-04-31T00:00:00Z"`},
	"date":            {`{"format": "date"}`, `"1999-12-31"`, `"1999-13-01"`},
	"time":            {`{"format": "time"}`, `"08:30:00Z"`, `"24:00:00Z"`},
	"duration":        {`{"format": "duration"}`, `"P1DT2H30M"`, `"P2W"`, `"PT"`},
	"email":           {`{"format": "email"}`, `"jo.b+x@mail.example.com"`, `"a..b@example.com"`},
	"hostname":        {`{"format": "hostname"}`, `"a-1.example.com"`, `"-a.com"`},
	"uri":             {`{"format": "uri", "minLength": 1, "maxLength": 2083}`, `"https://example.com:8080/` + strings.Repeat("a%20/", 30) + `?q=1#top"`, `"no scheme"`},
	"uuid":            {`{"format": "uuid"}`, `"123e4567-e89b-12d3-a456-426614174000"`, `"123e4567"`},
	"ipv4":            {`{"format": "ipv4"}`, `"192.0.2.255"`, `"192.0.2.256"`},
	"ipv6":            {`{"format": "ipv6"}`, `"2001:db8::1"`, `"::"`, `"1::2::3"`},
	"integer range":   {`{"type": "integer", "minimum": -9007199254740993, "exclusiveMaximum": 1e3, "multipleOf": 3}`, `-9007199254740993`, `-9007199254740996`, `999`, `998`, `1002`, `0`},
	"number range":    {`{"type": "number", "exclusiveMinimum": 0, "maximum": 1}`, `0`, `0.0`, `0.001`, `1`, `1.0`, `1.01`, `-0.5`},
	"cents":           {`{"type": "number", "multipleOf": 0.01}`, `12.34`, `12`, `12.345`},
	"anyOf": {
		`{"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}`,
		`{"a": 1}`, `{"b": 1}`, `{"a": 1, "b": 2}`, `{}`, `{"a": ""}`,
	},
	"oneOf": {`{"oneOf": [{"type": "string"}, {"const": 1}, {"const": 2}, {"type": "array"}]}`, `"a"`, `2`, `[]`, `3`},
	"tagged union": {
		`{"$defs": {"Cat": {"type": "object", "properties": {"kind": {"const": "cat", "default": "cat"}, "lives": {"type": "integer"}}},
		            "Dog": {"type": "object", "properties": {"kind": {"enum": ["dog"], "type": "string"}}}},
		  "oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}], "discriminator": {"propertyName": "kind"}}`,
		`{"kind": "cat", "lives": 9}`, `{"kind": "dog"}`, `{}`, `{"kind": "cow"}`,
	},
	"allOf": {
		`{"allOf": [{"properties": {"a": {"type": "integer", "minimum": 3}}, "required": ["a"]},
		            {"properties": {"a": {"maximum": 5}, "b": {"type": "null"}}, "required": ["b"]}]}`,
		`{"a": 4, "b": null}`, `{"a": 6, "b": null}`, `{"a": 4}`,
	},
	"recursion": {
		`{"title": "Tree", "type": "object", "x-note": {"not": 1}, "additionalProperties": false, "required": ["next", "kids"], "properties": {
		   "next": {"anyOf": [{"$ref": "#"}, {"type": "null"}], "description": "or none"},
		   "kids": {"type": "array", "items": {"$ref": "#/definitions/a~1b%20c"}}}, "definitions": {"a/b c": {"$ref": "#"}}}`,
		`{"next": {"next": null, "kids": []}, "kids": [{"next": null, "kids": []}]}`, `{"next": {}, "kids": []}`,
	},
	"a branch without end": {
		`{"anyOf": [{"type": "null"}, {"$ref": "#/$defs/a"}], "$defs": {"a": {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/a"}}}}`,
		`null`, `[[]]`,
	},
	"many properties": {manyProperties(300), `{"p0": 1, "p17": 1, "p299": 1}`, `{"p250": 1}`, `{"p250": 2}`},
}

func text(length int) string { return `"` + strings.Repeat("x", length) + `"` }

func manyProperties(n int) string {
	var properties []string
	for i := range n {
		properties = append(properties, fmt.Sprintf(`"p%d": {"const": 1}`, i))
	}
	return `{"type": "object", "properties": {` + strings.Join(properties, ", ") + `}}`
}

func TestSchemasAgreeWithAValidator(t *testing.T) {
	for name, c := range schemaCases {
		t.Run(name, func(t *testing.T) {
			source, accepts := compile(t, llm.Structure{JSON: []byte(c[0])})
			validate := validator(t, c[0])
			for _, document := range c[1:] {
				if err := validate(document); accepts(document) != (err == nil) {
					t.Errorf("%.80s: accepted: %t; the validator says: %v", document, accepts(document), err)
				}
			}
			written := samples(source, 60)
			if len(written) == 0 {
				t.Fatal("no sample ended")
			}
			for _, document := range written {
				if err := validate(document); err != nil {
					t.Fatalf("the grammar wrote %.200s: %v", document, err)
				}
			}
			if !accepts(written[0]) {
				t.Errorf("the matcher refuses %s", written[0])
			}
		})
	}
}

func TestRangesAreExact(t *testing.T) {
	limits := []string{"-100", "-10.5", "-1", "-0.25", "0", "0.05", "1", "9.75", "10", "99"}
	candidates := append(strings.Fields("-101 -99 -11 -10.51 -10.50 -10.4 -10 -9 -0.3 -0.2 0.0 0.04 0.051 0.5 1.0 2 9 9.7 9.8 11 98 100"), limits...)
	for _, keyword := range []string{"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"} {
		for _, limit := range limits {
			schema := fmt.Sprintf(`{"type": "number", %q: %s}`, keyword, limit)
			_, accepts := compile(t, llm.Structure{JSON: []byte(schema)})
			validate := validator(t, schema)
			for _, n := range candidates {
				if accepts(n) != (validate(n) == nil) {
					t.Errorf("%s: %s accepted: %t", schema, n, accepts(n))
				}
			}
		}
	}
}

func TestOlderDialectsAndOurOwnLimits(t *testing.T) {
	for _, c := range []struct{ schema, good, bad string }{
		{`{"type": "string", "nullable": true}`, `null`, `1`},
		{`{"type": "integer", "minimum": 1, "exclusiveMinimum": true}`, `2`, `1`},
		{`{"items": [{"const": 1}], "additionalItems": {"const": 2}}`, `[1, 2]`, `[1, 1]`},
		{`{"type": "integer", "format": "int32"}`, `2147483647`, `2147483648`},
		{`{"pattern": "^[\\u4e00-\\u9fa5]$"}`, `"世"`, `"u"`},
		{`{"properties": {"b": {}, "a": {}}}`, `{"b": 1, "a": 1}`, `{"a": 1, "b": 1}`},
		{`{"properties": {"a": {}}}`, `{"a": 1}`, `{"a": 1, "unasked": 1}`},
		{`{"type": "array"}`, "[\n\t\t1\n]", "[\n\n1]"},
		{`{"type": "array"}`, "[]", "[] "},
	} {
		if _, accepts := compile(t, llm.Structure{JSON: []byte(c.schema)}); !accepts(c.good) || accepts(c.bad) {
			t.Errorf("%s: want %q accepted, and not %q", c.schema, c.good, c.bad)
		}
	}
}
