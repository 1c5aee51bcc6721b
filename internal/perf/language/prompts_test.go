package language

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestTheVocabularyIsEven(t *testing.T) {
	words := strings.Fields(vocabulary)
	if slices.ContainsFunc(words, func(word string) bool { return len(word) != wordBytes-1 }) || len(slices.Compact(words)) < 126 {
		t.Errorf("got %q", words)
	}
}

func TestLengthsFollowTheServersCounts(t *testing.T) {
	options := usual()
	options.Prompt, options.Output = Length{500, 50}, Length{100, 10}
	s := &scripted{answer: counting}
	target := chat(t, s, options)
	var prompts, outputs []float64
	for range 400 {
		prompts = append(prompts, float64(call(t, target).PromptTokens))
		outputs = append(outputs, s.bodies[len(s.bodies)-1]["max_tokens"].(float64))
	}
	for want, got := range map[Length][]float64{options.Prompt: prompts, options.Output: outputs} {
		var mean, squares float64
		for _, n := range got {
			mean, squares = mean+n/400, squares+n*n/400
		}
		if spread := math.Sqrt(squares - mean*mean); math.Abs(mean/float64(want.Mean)-1) > 0.02 || math.Abs(spread/float64(want.StdDev)-1) > 0.15 {
			t.Errorf("got %.1f ± %.1f, want %v", mean, spread, want)
		}
	}
}

func TestDeparturesAreNoted(t *testing.T) {
	options := usual()
	options.Prompt.Mean = 10
	if notes := chat(t, &scripted{answer: counting}, options).Notes(); len(notes) != 1 || !strings.Contains(notes[0], "25 tokens, not 10") {
		t.Errorf("got %q", notes)
	}
	silent := chat(t, &scripted{answer: func(body) script { return events(delta("a"), finish("length")) }}, usual())
	got, notes := call(t, silent), silent.Notes()
	if !got.Estimated || got.PromptTokens != 200 || got.OutputTokens != 8 || len(notes) != 1 || !strings.Contains(notes[0], "estimated") {
		t.Errorf("got %+v and %q", got, notes)
	}
}

// openings counts the different beginnings of 100 prompts from each of two runs.
func openings(t *testing.T, options Options, words int) int {
	seen := map[string]bool{}
	for range 2 {
		s := &scripted{answer: counting}
		target := chat(t, s, options)
		for range 100 {
			call(t, target)
			seen[strings.Join(strings.Fields(promptOf(s.bodies[len(s.bodies)-1]))[:words], " ")] = true
		}
	}
	return len(seen)
}

func TestPromptsShareOnlyWhatWasAskedFor(t *testing.T) {
	options := usual()
	if got := openings(t, options, 8); got != 200 {
		t.Errorf("two runs have %d openings, want 200", got)
	}
	options.Repeatable = true
	if got := openings(t, options, 8); got != 100 {
		t.Errorf("a run and its repeat have %d openings, want 100", got)
	}
	options.Prefixes, options.PrefixTokens = 3, 60
	if within, beyond := openings(t, options, 40), openings(t, options, 48); within != 3 || beyond != 100 {
		t.Errorf("got %d prefixes of 40 words and %d of 48, want 3 and 100", within, beyond)
	}
}

func TestPromptFiles(t *testing.T) {
	read := func(name, text string) ([]Prompt, error) {
		path := filepath.Join(t.TempDir(), name)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return ReadPrompts(path)
	}
	if got, err := read("p.txt", "\uFEFFone\r\n\n{two\n"); err != nil || !slices.Equal(got, []Prompt{{"one", 0}, {"{two", 0}}) {
		t.Errorf("got %v, %v", got, err)
	}
	if got, err := read("p.jsonl", `{"text":"a\nb","output_length":3}`+"\n"+`{"text_input":"c"}`); err != nil || !slices.Equal(got, []Prompt{{"a\nb", 3}, {"c", 0}}) {
		t.Errorf("got %v, %v", got, err)
	}
	for text, words := range map[string]string{
		"\n \n": "has no prompts", "\n[": "line 2 of", `{"txt":"a"}`: "expected an object", "\xff": "not UTF-8",
		`{"text":"a","output_length":0}`: "output_length is 0", `{"text":"a","image":"b"}`: "only text",
	} {
		_, err := read("p.jsonl", text)
		wantError(t, err, words)
	}
}
