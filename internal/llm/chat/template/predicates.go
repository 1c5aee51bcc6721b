package template

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// runTest answers "v is name(args)".
func runTest(name string, v jinja.Value, args []jinja.Value) (bool, error) {
	if len(args) == 1 {
		return runBinaryTest(name, v, args[0])
	}
	switch name {
	case "defined":
		return !v.IsUndefined(), nil
	case "undefined":
		return v.IsUndefined(), nil
	case "none":
		return v.IsNone(), nil
	case "boolean":
		return v.IsBool(), nil
	case "true", "false":
		return v.IsBool() && v.AsBool() == (name == "true"), nil
	case "integer":
		return v.IsInt(), nil
	case "float":
		return v.IsFloat(), nil
	case "number":
		return v.IsNumber() || v.IsBool(), nil
	case "string":
		return v.IsString(), nil
	case "mapping":
		return v.IsDict(), nil
	case "iterable", "sequence":
		return v.IsList() || v.IsDict() || v.IsString() || v.IsUndefined(), nil
	case "callable":
		return v.IsCallable(), nil
	case "odd", "even":
		return (int64(number(v))%2 == 0) == (name == "even"), nil
	case "lower":
		return str(v) == strings.ToLower(str(v)) && str(v) != strings.ToUpper(str(v)), nil
	case "upper":
		return str(v) == strings.ToUpper(str(v)) && str(v) != strings.ToLower(str(v)), nil
	}
	return false, fmt.Errorf("no test %q takes %d arguments", name, len(args))
}

func runBinaryTest(name string, v, other jinja.Value) (bool, error) {
	switch name {
	case "eq", "equalto", "==", "sameas":
		return v.Equals(other), nil
	case "ne", "!=":
		return !v.Equals(other), nil
	case "lt", "lessthan", "<":
		return compare(v, other) < 0, nil
	case "le", "<=":
		return compare(v, other) <= 0, nil
	case "gt", "greaterthan", ">":
		return compare(v, other) > 0, nil
	case "ge", ">=":
		return compare(v, other) >= 0, nil
	case "divisibleby":
		return int64(number(v))%int64(number(other)) == 0, nil
	case "in":
		if other.IsString() {
			return strings.Contains(other.AsString(), str(v)), nil
		}
		return slices.ContainsFunc(elements(other), v.Equals), nil
	}
	return false, fmt.Errorf("no test %q takes an argument", name)
}
