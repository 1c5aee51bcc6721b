package grammar

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"neso/internal/infer"
	"neso/internal/llm/jsontree"
)

// A schema is the constraints of one JSON Schema. Several that must all hold are
// kept side by side, as a slice, and never merged.
type schema struct {
	id   int
	path string
	// types are those allowed, and hinted those that its other keywords are about.
	types, hinted kinds
	// values is enum or const, if enumerated.
	values     []any
	enumerated bool
	// all is allOf and $ref, and a schema of just branches for anyOf and for oneOf.
	all       []*schema
	branches  []*schema
	exclusive bool

	length   count
	patterns []pattern

	bounds            []bound
	divisor, decimals int // multipleOf, as a whole number or as a negative power of ten

	prefix []*schema
	items  *schema
	size   count

	names, required  []string
	properties       map[string]*schema
	additional, keys *schema
	members          count
}

// kinds is a set of JSON types.
type kinds uint8

const (
	objects kinds = 1 << iota
	arrays
	texts
	integers
	fractions
	booleans
	nulls
	numbers  = integers | fractions
	allKinds = objects | arrays | texts | numbers | booleans | nulls
)

var kindsByName = map[string]kinds{
	"object": objects, "array": arrays, "string": texts, "integer": integers, "number": numbers, "boolean": booleans, "null": nulls,
}

type count struct{ least, most int }

var anyCount = count{0, unbounded}

func (c count) has(n int) bool { return c.least <= n && (c.most == unbounded || n <= c.most) }

func narrowest(all []*schema, of func(*schema) count) count {
	c := anyCount
	for _, s := range all {
		other := of(s)
		if c.least = max(c.least, other.least); c.most == unbounded || other.most != unbounded && other.most < c.most {
			c.most = other.most
		}
	}
	return c
}

// maxDepth bounds recursion through references, which the depth of the JSON does not.
const maxDepth = 2000

// A reader reads the schemas in a document that its root leads to.
type reader struct {
	*builder
	root           any
	known          map[*jsontree.Object]*schema
	schemas, depth int
}

func (b *builder) schema(source []byte) string {
	root, err := jsontree.Parse(source)
	if err != nil {
		refuse("%w", err)
	}
	r := &reader{builder: b, root: root, known: map[*jsontree.Object]*schema{}}
	s, finished := r.read(root, "#"), map[*schema]bool{}
	for _, known := range r.known {
		known.refuseCycles(finished)
	}
	return b.value(s)
}

// refuseCycles finds a schema that is defined by itself. finished is false during a visit.
func (s *schema) refuseCycles(finished map[*schema]bool) {
	if done, seen := finished[s]; done {
		return
	} else if seen {
		refuse("a '$ref' leads back to its own schema, and not from a property or an item")
	}
	finished[s] = false
	for _, part := range slices.Concat(s.all, s.branches) {
		part.refuseCycles(finished)
	}
	finished[s] = true
}

func (r *reader) blank(path string) *schema {
	r.spend(20 + len(path)/8)
	r.schemas++
	return &schema{id: r.schemas, path: path, types: allKinds, length: anyCount, size: anyCount, members: anyCount}
}

func (r *reader) read(value any, path string) *schema {
	object, isObject := value.(*jsontree.Object)
	if known := r.known[object]; known != nil {
		return known
	}
	s := r.blank(path)
	switch {
	case value == false:
		s.types = 0
	case isObject:
		if r.depth++; r.depth > maxDepth {
			panic(refusal{errTooComplex})
		}
		r.known[object] = s
		for name, value := range object.All() {
			keyword{r, s, object, name, value}.apply()
		}
		r.depth--
	case value != true:
		refuse("%s must be a schema: an object or a boolean", infer.Quote(path))
	}
	return s
}

// resolve follows a JSON Pointer in a URI's fragment.
func (r *reader) resolve(reference string) (target any, found bool) {
	pointer, err := url.PathUnescape(reference)
	steps := strings.Split(pointer, "/")
	if err != nil || steps[0] != "#" {
		return nil, false
	}
	target = r.root
	for _, step := range steps[1:] {
		switch parent := target.(type) {
		case *jsontree.Object:
			target = parent.Get(strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~"))
		case []any:
			index, err := strconv.Atoi(step)
			if err != nil || index < 0 || index >= len(parent) {
				return nil, false
			}
			target = parent[index]
		default:
			return nil, false
		}
	}
	return target, target != nil
}
