// Package template runs Jinja as transformers sets it up. The engine has no loader, so a
// template reaches nothing but its variables. It has no limits either: see chat.Renderer.
//
// Where the engine departs from Python in ways that change real prompts, the source is
// rewritten to call this package's functions instead.
package template

import (
	"fmt"
	"time"

	"github.com/ardanlabs/jinja"

	"neso/internal/llm/jsontree"
)

// A Refusal is the message of a template's raise_exception.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// A Template is compiled source.
type Template struct{ compiled *jinja.Template }

// Compile parses source.
func Compile(source string) (_ *Template, err error) {
	defer recoverInto(&err)
	pieces, err := scan(source)
	if err != nil {
		return nil, err
	}
	compiled, err := jinja.Compile(rewrite(pieces))
	if err != nil {
		return nil, err
	}
	return &Template{compiled}, nil
}

// Render runs the template. now is what strftime_now prints.
func (t *Template) Render(variables *jsontree.Object, now time.Time) (_ string, err error) {
	defer recoverInto(&err)
	scope := map[string]jinja.Value{}
	for name, value := range variables.All() {
		scope[name] = fromJSON(value)
	}
	define := func(name string, f function) {
		scope[name] = jinja.NewCallable(name, func(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
			return f(call{args, named})
		})
	}
	for name, filter := range filters {
		define(ownPrefix+name, filter)
	}
	define(ownPrefix+"method", callMethod)
	define(ownPrefix+"test", func(c call) (jinja.Value, error) {
		passed, err := runTest(str(c.args[1]), c.args[0], c.args[3:])
		return jinja.NewBool(passed == c.args[2].IsTruthy()), err
	})
	define("raise_exception", func(c call) (jinja.Value, error) { return jinja.None(), Refusal(str(c.get(0, "message"))) })
	define("strftime_now", func(c call) (jinja.Value, error) {
		return jinja.NewString(strftime(now, str(c.get(0, "format")))), nil
	})
	return t.compiled.RenderValues(scope)
}

func recoverInto(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%v", cause)
	}
}

// ownPrefix begins the names that rewriting brings into a template.
const ownPrefix = "_neso_"

type function func(call) (jinja.Value, error)

// A call is a function's arguments. A filter's first is its input.
type call struct {
	args  []jinja.Value
	named map[string]jinja.Value
}

// get returns an argument by position or name, or else Undefined.
func (c call) get(position int, name string) jinja.Value {
	if position < len(c.args) {
		return c.args[position]
	}
	if value, ok := c.named[name]; ok {
		return value
	}
	return jinja.Undefined()
}

func given(v jinja.Value) bool { return !v.IsUndefined() && !v.IsNone() }
