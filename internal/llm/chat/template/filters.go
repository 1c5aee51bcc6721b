package template

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
)

// filters stand in for the engine's of the same name.
var filters = map[string]function{
	"tojson": toJSON,
	"string": func(c call) (jinja.Value, error) { return jinja.NewString(str(c.get(0, ""))), nil },
	"list":   func(c call) (jinja.Value, error) { return jinja.NewList(elements(c.args[0])), nil },
	"first":  func(c call) (jinja.Value, error) { return attribute(jinja.NewList(elements(c.args[0])), "0"), nil },
	"last":   func(c call) (jinja.Value, error) { return attribute(jinja.NewList(elements(c.args[0])), "-1"), nil },
	"trim": func(c call) (jinja.Value, error) {
		return stringMethods["strip"](str(c.args[0]), call{c.args[1:], c.named}), nil
	},
	"int":  toInt,
	"join": join, "sort": sortItems, "dictsort": sortPairs,
	"select": selection(true, false), "selectattr": selection(true, true),
	"reject": selection(false, false), "rejectattr": selection(false, true),
}

// elements returns a new slice of what a loop over v would see.
func elements(v jinja.Value) []jinja.Value {
	switch {
	case v.IsList():
		return slices.Clone(v.AsList().Items)
	case v.IsDict():
		return stringValues(v.AsDict().OrderedKeys())
	case v.IsString():
		return stringValues(strings.Split(v.AsString(), ""))
	}
	return nil
}

func stringValues(texts []string) []jinja.Value {
	values := make([]jinja.Value, len(texts))
	for i, text := range texts {
		values[i] = jinja.NewString(text)
	}
	return values
}

// attribute follows keys and indices that are joined by dots. An empty path leads to v.
func attribute(v jinja.Value, path string) jinja.Value {
	for step := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' }) {
		index, err := strconv.Atoi(step)
		switch {
		case v.IsDict() && v.AsDict().Has(step):
			v, _ = v.AsDict().Get(step)
		case v.IsList() && err == nil && -v.AsList().Len() <= index && index < v.AsList().Len():
			v = v.AsList().Get((index + v.AsList().Len()) % v.AsList().Len())
		default:
			return jinja.Undefined()
		}
	}
	return v
}

func number(v jinja.Value) float64 {
	switch {
	case v.IsInt():
		return float64(v.AsInt())
	case v.IsFloat():
		return v.AsFloat()
	case v.IsTruthy():
		return 1
	}
	return 0
}

func compare(a, b jinja.Value) int {
	switch {
	case a.IsString() && b.IsString():
		return strings.Compare(a.AsString(), b.AsString())
	case a.IsList() && b.IsList():
		return slices.CompareFunc(a.AsList().Items, b.AsList().Items, compare)
	}
	return cmp.Compare(number(a), number(b))
}

func toInt(c call) (jinja.Value, error) {
	switch v := c.args[0]; {
	case v.IsInt():
		return v, nil
	case v.IsFloat() || v.IsBool():
		return jinja.NewInt(int64(number(v))), nil
	}
	text := strings.TrimSpace(str(c.args[0]))
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return jinja.NewInt(n), nil
	}
	if f, err := strconv.ParseFloat(text, 64); err == nil && -1e18 < f && f < 1e18 {
		return jinja.NewInt(int64(f)), nil
	}
	if fallback := c.get(1, "default"); !fallback.IsUndefined() {
		return fallback, nil
	}
	return jinja.NewInt(0), nil
}

func join(c call) (jinja.Value, error) {
	var texts []string
	for _, item := range elements(c.args[0]) {
		texts = append(texts, str(attribute(item, str(c.get(2, "attribute")))))
	}
	return jinja.NewString(strings.Join(texts, str(c.get(1, "d")))), nil
}

func sorted(items []jinja.Value, path string, reverse, caseSensitive jinja.Value) jinja.Value {
	key := func(item jinja.Value) jinja.Value {
		if item = attribute(item, path); item.IsString() && !caseSensitive.IsTruthy() {
			return jinja.NewString(strings.ToLower(item.AsString()))
		}
		return item
	}
	slices.SortStableFunc(items, func(a, b jinja.Value) int {
		if reverse.IsTruthy() {
			a, b = b, a
		}
		return compare(key(a), key(b))
	})
	return jinja.NewList(items)
}

func sortItems(c call) (jinja.Value, error) {
	return sorted(elements(c.args[0]), str(c.get(3, "attribute")), c.get(1, "reverse"), c.get(2, "case_sensitive")), nil
}

func sortPairs(c call) (jinja.Value, error) {
	if !c.args[0].IsDict() {
		return jinja.None(), fmt.Errorf("dictsort: %.40q is not a mapping", str(c.args[0]))
	}
	by := "0"
	if str(c.get(2, "by")) == "value" {
		by = "1"
	}
	return sorted(pairs(c.args[0].AsDict()), by, c.get(3, "reverse"), c.get(1, "case_sensitive")), nil
}

func pairs(dict *jinja.Dict) (items []jinja.Value) {
	for _, key := range dict.OrderedKeys() {
		value, _ := dict.Get(key)
		items = append(items, jinja.NewList([]jinja.Value{jinja.NewString(key), value}))
	}
	return items
}

// map looks filters up, so it cannot be in their initializer.
func init() { filters["map"] = mapItems }

func applyFilter(name string, args []jinja.Value, named map[string]jinja.Value) (result jinja.Value, err error) {
	if filter := filters[name]; filter != nil {
		return filter(call{args, named})
	}
	// The engine's filters can be reached only from a template.
	scope := map[string]jinja.Value{"args": jinja.NewList(args), "out": jinja.NewDict()}
	var list []string
	for i := 1; i < len(args); i++ {
		list = append(list, fmt.Sprintf("args[%d]", i))
	}
	for key, value := range named {
		list, scope["arg_"+key] = append(list, key+"=arg_"+key), value
	}
	compiled, err := jinja.Compile(fmt.Sprintf("{%% set out.value = args[0] | %s(%s) %%}", name, strings.Join(list, ", ")))
	if err == nil {
		_, err = compiled.RenderValues(scope)
	}
	return attribute(scope["out"], "value"), err
}

func mapItems(c call) (_ jinja.Value, err error) {
	items := elements(c.args[0])
	for i, item := range items {
		if len(c.args) > 1 {
			if items[i], err = applyFilter(str(c.args[1]), append([]jinja.Value{item}, c.args[2:]...), c.named); err != nil {
				return jinja.None(), err
			}
		} else if items[i] = attribute(item, str(c.get(1, "attribute"))); items[i].IsUndefined() {
			items[i] = c.get(1, "default")
		}
	}
	return jinja.NewList(items), nil
}

func selection(keep, byAttribute bool) function {
	return func(c call) (jinja.Value, error) {
		path, test := "", c.args[1:]
		if byAttribute {
			path, test = str(c.get(1, "")), c.args[min(2, len(c.args)):]
		}
		var kept []jinja.Value
		for _, item := range elements(c.args[0]) {
			subject := attribute(item, path)
			passed := subject.IsTruthy()
			if len(test) > 0 {
				var err error
				if passed, err = runTest(str(test[0]), subject, test[1:]); err != nil {
					return jinja.None(), err
				}
			}
			if passed == keep {
				kept = append(kept, item)
			}
		}
		return jinja.NewList(kept), nil
	}
}
