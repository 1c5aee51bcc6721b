package grammar

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"

	"neso/internal/infer"
	"neso/internal/llm/jsontree"
)

// A keyword is one member of the object from which a schema is being read.
type keyword struct {
	*reader
	into     *schema
	siblings *jsontree.Object
	name     string
	value    any
}

func (k keyword) refuse(format string, args ...any) {
	refuse("%s at %s %s", infer.Quote(k.name), infer.Quote(k.into.path), fmt.Sprintf(format, args...))
}

// as returns value, which must be a T.
func as[T any](k keyword, value any, description string) T {
	typed, ok := value.(T)
	if !ok {
		k.refuse("must be %s", description)
	}
	return typed
}

func (k keyword) subschema() *schema { return k.read(k.value, k.into.path+"/"+k.name) }

func (k keyword) subschemas() (list []*schema) {
	for i, item := range as[[]any](k, k.value, "a list of schemas") {
		list = append(list, k.read(item, fmt.Sprintf("%s/%s/%d", k.into.path, k.name, i)))
	}
	return list
}

func (k keyword) float() float64 {
	f, err := as[json.Number](k, k.value, "a number").Float64()
	if err != nil {
		k.refuse("is out of range")
	}
	return f
}

// limit sets the end of c that the keyword's name tells.
func (k keyword) limit(c *count, of kinds) {
	n, isMinimum := k.float(), strings.HasPrefix(k.name, "min")
	switch k.into.hinted |= of; {
	case n < 0 || n != math.Trunc(n):
		k.refuse("must be a whole number, 0 or more")
	case isMinimum && n > maxRepeat:
		k.refuse("cannot be enforced over %d", maxRepeat)
	case isMinimum:
		c.least = int(n)
	default:
		c.most = int(min(n, maxRepeat))
	}
}

// apply ignores names that JSON Schema does not define: those are annotations.
func (k keyword) apply() {
	s := k.into
	switch k.name {
	case "type":
		k.applyType()
	case "enum", "const":
		values := k.blank(s.path)
		if values.enumerated, values.values = true, []any{k.value}; k.name == "enum" {
			values.values = as[[]any](k, k.value, "a list")
		}
		s.all = append(s.all, values)
	case "$ref":
		reference := as[string](k, k.value, "a string")
		target, found := k.resolve(reference)
		if !found {
			k.refuse("is %s, which is no place in this schema, such as '#/$defs/Name'", infer.Quote(reference))
		}
		s.all = append(s.all, k.read(target, reference))
	case "$id":
		if k.siblings != k.root && (k.siblings.Has("$defs") || k.siblings.Has("definitions")) {
			k.refuse("cannot be enforced; move its definitions to the root")
		}
	case "allOf":
		s.all = append(s.all, k.subschemas()...)
	case "anyOf", "oneOf":
		k.applyChoice()
	case "not", "if", "contains", "patternProperties", "dependencies", "dependentRequired", "dependentSchemas",
		"unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef":
		k.refuse("cannot be enforced; remove it")
	default:
		k.applyToScalars()
		k.applyToCollections()
	}
}

func (k keyword) applyType() {
	names, isList := k.value.([]any)
	if !isList {
		names = []any{k.value}
	}
	k.into.types = 0
	for _, name := range names {
		kind := kindsByName[as[string](k, name, "a string or a list of strings")]
		if kind == 0 {
			k.refuse("is %s, not object, array, string, integer, number, boolean or null", infer.Quote(name.(string)))
		}
		k.into.types |= kind
	}
	if k.siblings.Get("nullable") == true { // OpenAPI's
		k.into.types |= nulls
	}
}

func (k keyword) applyChoice() {
	choice := k.blank(k.into.path)
	if choice.branches, choice.exclusive = k.subschemas(), k.name == "oneOf"; choice.branches == nil {
		k.refuse("is empty")
	}
	k.into.all = append(k.into.all, choice)
	// pydantic needs the tag of a union even where it has a default, and so is not required.
	discriminator, _ := k.siblings.Get("discriminator").(*jsontree.Object)
	if tag, ok := discriminator.Get("propertyName").(string); ok {
		tagged := k.blank(k.into.path)
		tagged.required = []string{tag}
		k.into.all = append(k.into.all, tagged)
	}
}

func (k keyword) applyToScalars() {
	s := k.into
	switch k.name {
	case "minLength", "maxLength":
		k.limit(&s.length, texts)
	case "pattern":
		s.patterns, s.hinted = append(s.patterns, pattern{as[string](k, k.value, "a string"), true}), s.hinted|texts
	case "format":
		k.applyFormat(as[string](k, k.value, "a string"))
	case "minimum":
		k.applyBound(1, k.siblings.Get("exclusiveMinimum") == true) // as in draft 4
	case "maximum":
		k.applyBound(-1, k.siblings.Get("exclusiveMaximum") == true)
	case "exclusiveMinimum":
		k.applyBound(1, true)
	case "exclusiveMaximum":
		k.applyBound(-1, true)
	case "multipleOf":
		const maxDivisor = 500
		n := k.float()
		if s.hinted |= numbers; n == math.Trunc(n) && 1 <= n && n <= maxDivisor {
			s.divisor = int(n)
		} else if text := strconv.FormatFloat(n, 'f', -1, 64); n < 1 && strings.TrimLeft(text, "0.") == "1" {
			s.decimals = len(text) - len("0.")
		} else {
			k.refuse("can be enforced only for a whole number up to %d, or for 0.1, 0.01 and so on", maxDivisor)
		}
	}
}

func (k keyword) applyBound(direction int, exclusive bool) {
	if _, isFlag := k.value.(bool); isFlag && strings.HasPrefix(k.name, "exclusive") {
		return
	}
	n := k.float()
	text := fmt.Sprint(k.value) // a whole number may have more digits than a float64
	if n == 0 {
		text = "0"
	} else if strings.ContainsAny(text, ".eE") {
		text = strconv.FormatFloat(n, 'f', -1, 64)
	}
	k.into.bounds, k.into.hinted = append(k.into.bounds, bound{text, direction, exclusive}), k.into.hinted|numbers
}

func (k keyword) applyFormat(name string) {
	s := k.into
	switch name {
	case "password", "binary", "path", "float", "double": // any value of the type will do
	case "int32":
		s.bounds = append(s.bounds, bound{"-2147483648", 1, false}, bound{"2147483647", -1, false})
	case "int64":
		s.bounds = append(s.bounds, bound{"-9223372036854775808", 1, false}, bound{"9223372036854775807", -1, false})
	default:
		if formats[name] == "" {
			k.refuse("is %s, which cannot be enforced; use a pattern", infer.Quote(name))
		}
		s.patterns, s.hinted = append(s.patterns, pattern{source: formats[name]}), s.hinted|texts
		if name == "hostname" || name == "email" { // so that no label is over its limit
			s.patterns = append(s.patterns, pattern{source: `.{0,63}`})
		}
	}
}

func (k keyword) applyToCollections() {
	s := k.into
	_, isTuple := k.siblings.Get("items").([]any) // as before draft 2020-12
	switch {
	case k.name == "prefixItems", k.name == "items" && isTuple:
		s.prefix, s.hinted = k.subschemas(), s.hinted|arrays
	case k.name == "items", k.name == "additionalItems" && isTuple:
		s.items, s.hinted = k.subschema(), s.hinted|arrays
	case k.name == "minItems", k.name == "maxItems":
		k.limit(&s.size, arrays)
	case k.name == "uniqueItems" && k.value != false:
		k.refuse("cannot be enforced; remove it")
	case k.name == "properties":
		s.properties, s.hinted = map[string]*schema{}, s.hinted|objects
		for name, property := range as[*jsontree.Object](k, k.value, "an object").All() {
			s.names, s.properties[name] = append(s.names, name), k.read(property, s.path+"/properties/"+name)
		}
	case k.name == "required":
		for _, name := range as[[]any](k, k.value, "a list of names") {
			s.required, s.hinted = append(s.required, as[string](k, name, "a list of names")), s.hinted|objects
		}
	case k.name == "additionalProperties":
		s.additional, s.hinted = k.subschema(), s.hinted|objects
	case k.name == "propertyNames":
		s.keys, s.hinted = k.subschema(), s.hinted|objects
	case k.name == "minProperties", k.name == "maxProperties":
		k.limit(&s.members, objects)
	}
}
