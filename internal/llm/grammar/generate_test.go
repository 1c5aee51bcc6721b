package grammar

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"neso/internal/backend/llamacpp/generator/gbnf"
	"neso/internal/llm"
)

// sample walks a grammar at random. It gives up on a walk that grows too long.
func sample(r *rule, random *rand.Rand, out *strings.Builder, fuel *int) bool {
	if *fuel--; *fuel < 0 {
		return false
	}
	for _, it := range r.alternatives[random.IntN(len(r.alternatives))] {
		times := it.least + random.IntN(3)
		if it.most != unbounded && (times > it.most || random.IntN(4) == 0) {
			times = it.most
		}
		for range times {
			if out.WriteString(it.literal); it.class != nil {
				s := it.class[random.IntN(len(it.class))]
				out.WriteRune([]rune{s.lo, s.hi, s.lo + random.Int32N(s.hi-s.lo+1)}[random.IntN(3)])
			} else if it.rule != nil && !sample(it.rule, random, out, fuel) {
				return false
			}
		}
	}
	return true
}

func samples(source string, tries int) (texts []string) {
	root, random := parse(source)[0], rand.New(rand.NewPCG(1, 2))
	for range tries {
		var out strings.Builder
		if sample(root, random, &out, new(5000)) {
			texts = append(texts, out.String())
		}
	}
	return texts
}

// compile returns a structure's grammar, and the generator's reading of it.
func compile(t testing.TB, s llm.Structure) (source string, accepts func(string) bool) {
	t.Helper()
	source, err := For(s)
	if err != nil {
		t.Fatal(err)
	}
	parsed, err := gbnf.Parse(source, nil)
	if err != nil {
		t.Fatalf("%v in\n%s", err, source)
	}
	return source, func(text string) bool {
		ok, err := parsed.Matches(text)
		if err != nil {
			t.Fatal(err)
		}
		return ok
	}
}

// validator is another author's reading of a schema.
func validator(t testing.TB, schema string) func(document string) error {
	t.Helper()
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	parsed, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	if err == nil {
		err = compiler.AddResource("urn:test", parsed)
	}
	if err != nil {
		t.Fatal(err)
	}
	compiled, err := compiler.Compile("urn:test")
	if err != nil {
		t.Fatal(err)
	}
	return func(document string) error {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(document))
		if err != nil {
			return err
		}
		return compiled.Validate(value)
	}
}
