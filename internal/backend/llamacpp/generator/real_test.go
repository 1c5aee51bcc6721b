package generator

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	"neso/internal/backend/llamacpp/gguf"
	"neso/internal/backend/llamacpp/gguf/gguftest"
	"neso/internal/backend/llamacpp/pin"
	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/native/llama"
	"neso/internal/runtimes"
)

func library(t *testing.T) string {
	t.Helper()
	if testing.Short() {
		t.Skip("needs llama.cpp")
	}
	path, err := pin.CPU.Find(t.Context(), runtimes.Finder{})
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func open(t *testing.T, model gguftest.Options, o Options) *Generator {
	t.Helper()
	o.Paths = gguftest.Write(t, t.TempDir(), model)
	return openFiles(t, o)
}

// openFiles uses one thread, and a cache of f32 so that batching barely moves a logit.
func openFiles(t *testing.T, o Options) *Generator {
	t.Helper()
	o.Library, o.Threads = library(t), 1
	if o.CacheType == "" {
		o.CacheType = "f32"
	}
	g, err := Open(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { g.Close() })
	return g
}

func bytesOf(text string) (tokens []int32) {
	for _, b := range []byte(text) {
		tokens = append(tokens, int32(b))
	}
	return tokens
}

// checkGreedy has a new context read the prompt and the answer alone, and find
// each token of the answer the likeliest, but for rounding.
func checkGreedy(t *testing.T, g *Generator, prompt []int32, answer string, tolerance float32) {
	t.Helper()
	all := slices.Concat(prompt, bytesOf(answer))
	c, err := g.model.NewContext(llama.ContextOptions{Tokens: len(all), Sequences: 1, Batch: len(all), Threads: 1, CacheType: "f32"})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	for start, end := 0, len(prompt); end < len(all); start, end = end, end+1 {
		if err := c.Decode([]llama.Span{{Start: start, Tokens: all[start:end], Output: true}}); err != nil {
			t.Fatal(err)
		}
		if logits := c.Logits(end - start - 1); logits[all[end]] < slices.Max(logits)-tolerance {
			t.Fatalf("token %d of %q has the logit %v, and the best has %v", end-len(prompt), answer, logits[all[end]], slices.Max(logits))
		}
	}
}

func TestCrowdedRequestsGetTheAnswersOfLoneOnes(t *testing.T) {
	var cached, largest atomic.Int64
	g := open(t, gguftest.Options{ContextLength: 1024, Parts: 2}, Options{MaxSequences: 6, CacheTokens: 700, PrefillChunk: 16, Report: func(r llm.Report) {
		cached.Add(r.CachedTokens)
		largest.Store(int64(r.CacheSize))
	}})
	prompts, answers := make([][]int32, 14), make([]outcome, 14)
	var clients sync.WaitGroup
	for i := range prompts {
		prompts[i] = bytesOf(strings.Repeat("shared "+strconv.Itoa(i%3), 12) + strings.Repeat(strconv.Itoa(i), 5*i))
		request := greedy(prompts[i], 150)
		request.Sampling.N = 1 + i%2
		clients.Go(func() { answers[i] = collect(t.Context(), g.Generate, request) })
	}
	clients.Wait()
	for i, answer := range answers {
		if answer.err != nil || len(answer.texts[0]) != 150 {
			t.Fatalf("request %d: %+v", i, answer)
		}
		checkGreedy(t, g, prompts[i], answer.texts[len(answer.texts)-1], 0.01)
	}
	if cached.Load() == 0 || largest.Load() != 700 {
		t.Errorf("%d tokens were cached, and the cache grew to %d", cached.Load(), largest.Load())
	}
}

func TestEachCacheTypeSurvivesGrowth(t *testing.T) {
	for _, cacheType := range llama.CacheTypes() {
		g := open(t, gguftest.Options{Width: 256, Layers: 1}, Options{CacheType: cacheType})
		prompt := bytesOf(strings.Repeat("grow ", 50))
		first, again := collect(t.Context(), g.Generate, greedy(prompt, 12)), collect(t.Context(), g.Generate, greedy(prompt, 12))
		if first.err != nil || again.err != nil || len(again.texts[0]) != 12 || again.cached != len(prompt)-1 {
			t.Errorf("%s: %+v, then %+v", cacheType, first, again)
		}
	}
}

func TestRepackingTakesOverAndParkingGivesItBack(t *testing.T) {
	lib, err := llama.Open(library(t))
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "q.gguf")
	if err := lib.Quantize(gguftest.Write(t, t.TempDir(), gguftest.Options{Width: 256})[0], path, "q4_0", 1); err != nil {
		t.Fatal(err)
	}
	g := openFiles(t, Options{Paths: []string{path}})
	prompt := bytesOf("Once upon a time")
	for range 2 {
		if m := g.Memory(); m.Repacked != 0 || m.Mapped == 0 || m.Cache == 0 {
			t.Fatalf("before the first token: %+v", m)
		}
		// The reader stalls, and so the sequence is in the cache when the weights change.
		var text string
		err := g.Generate(t.Context(), greedy(prompt, 3*maxUnread), func(u Update) error {
			for deadline := time.Now().Add(time.Minute); g.Memory().Repacked == 0; time.Sleep(time.Millisecond) {
				if time.Now().After(deadline) {
					return errors.New("the weights were never repacked")
				}
			}
			text += u.Choices[0].Text
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		checkGreedy(t, g, prompt, text, 0.5)
		if err := g.Park(); err != nil || g.Memory().Total() != 0 || residentKiB(t, path) != 0 {
			t.Fatalf("parked: %v, %+v, %d KiB resident", err, g.Memory(), residentKiB(t, path))
		}
		if err := g.Resume(); err != nil {
			t.Fatal(err)
		}
	}
	if m := openFiles(t, Options{Paths: []string{path}, Repack: RepackFirst}).Memory(); m.Repacked == 0 {
		t.Errorf("repacked first: %+v", m)
	}
	if m := open(t, gguftest.Options{}, Options{Repack: RepackFirst}).Memory(); m.Repacked != 0 {
		t.Errorf("weights that gain nothing: %+v", m)
	}
}

func residentKiB(t *testing.T, path string) (total int) {
	table, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		t.Fatal(err)
	}
	for _, after := range strings.Split(string(table), path)[1:] {
		_, rest, _ := strings.Cut(after, "Rss:")
		size, _ := strconv.Atoi(strings.Fields(rest)[0])
		total += size
	}
	return total
}

func TestARequestWakesAParkedModelAndKeepsItFromParking(t *testing.T) {
	g := open(t, gguftest.Options{}, Options{})
	if err := g.Park(); err != nil {
		t.Fatal(err)
	}
	enough := errors.New("enough")
	err := g.Generate(t.Context(), greedy(bytesOf("hi"), 500), func(u Update) error {
		if g.Park() == nil && u.Choices[0].Tokens < maxUnread {
			t.Error("parked under a request")
		}
		return enough
	})
	if !errors.Is(err, enough) || g.Park() != nil {
		t.Errorf("got %v", err)
	}
	g.Close()
	if _, err := g.Tokenize("late", true); infer.CodeOf(err) != infer.Unavailable {
		t.Errorf("after Close: %v", err)
	}
}

func TestSeededSamplesRepeatAndAreWholeCharacters(t *testing.T) {
	g := open(t, gguftest.Options{AnyToken: true}, Options{})
	request := greedy(bytesOf("seed"), 40)
	s := &request.Sampling
	s.Temperature, s.TopP, s.N, s.Seed, s.IgnoreEOS = 2, 0.95, 3, new(int64(7)), true
	first, again := collect(t.Context(), g.Generate, request), collect(t.Context(), g.Generate, request)
	if first.err != nil || !slices.Equal(first.texts, again.texts) || first.texts[0] == first.texts[1] || !utf8.ValidString(first.texts[0]) {
		t.Errorf("%+v, then %+v", first, again)
	}
}

func TestAnyTextIsTokenizedOrRefused(t *testing.T) {
	for _, pre := range []string{"default", "llama-bpe", "deepseek-llm", "gpt-4o"} {
		g := open(t, gguftest.Options{Metadata: gguf.Metadata{"tokenizer.ggml.pre": pre}}, Options{})
		for _, text := range []string{"", "a\x00b", "é\U0010FFFF", strings.Repeat("a", 100_000), strings.Repeat(" ", 100_000)} {
			tokens, err := g.Tokenize(text, true)
			if err != nil || !slices.Equal(tokens, append([]int32{gguftest.BOS}, bytesOf(text)...)) {
				t.Errorf("%s: %.20q gave %d tokens, %v", pre, text, len(tokens), err)
			}
		}
		for _, text := range []string{"a\xffb", strings.Repeat("a", 2<<20)} {
			if _, err := g.Tokenize(text, true); infer.CodeOf(err) != infer.InvalidArgument {
				t.Errorf("%s: %.20q gave %v", pre, text, err)
			}
		}
	}
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	lib, whole := library(t), gguftest.Write(t, t.TempDir(), gguftest.Options{})
	truncated := gguftest.Write(t, t.TempDir(), gguftest.Options{})
	if err := os.Truncate(truncated[0], 100_000); err != nil {
		t.Fatal(err)
	}
	alien := gguftest.Write(t, t.TempDir(), gguftest.Options{Metadata: gguf.Metadata{"general.architecture": "alien\n"}})
	for want, o := range map[string]Options{
		"not within the file bounds":       {Paths: truncated},
		`architecture: 'alien\n'`:          {Paths: alien},
		"above the model's, which is 512":  {Paths: whole, ContextLength: 513},
		`of type "q3"; choose one of f16,`: {Paths: whole, CacheType: "q3"},
		"choose mean, last or cls":         {Paths: whole, Pooling: "max"},
	} {
		o.Library = lib
		if _, err := Open(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestEmbeddingsDoNotDependOnChunksOrCompany(t *testing.T) {
	inputs := [][]int32{bytesOf(strings.Repeat("a long input ", 60)), bytesOf("short"), bytesOf("x"), bytesOf("another one")}
	for _, pooling := range []string{"mean", "last", "cls"} {
		for _, causal := range []bool{true, false} {
			model := gguftest.Options{ContextLength: 1024, Layers: 1, Metadata: gguf.Metadata{"llama.attention.causal": causal}}
			g := open(t, model, Options{Pooling: pooling})
			if g.Info().EmbedsOnly == causal {
				t.Fatalf("causal %v: %+v", causal, g.Info())
			}
			var clients sync.WaitGroup
			for _, input := range inputs {
				clients.Go(func() {
					got, err := g.Embed(t.Context(), input, 48)
					if err != nil || len(got) != 48 {
						t.Errorf("got %v, %v", got, err)
					} else if want := embedAlone(t, g, input)[:48]; math.Abs(dot(got, want)/math.Sqrt(dot(want, want))-1) > 1e-4 {
						t.Errorf("%s of %d tokens: got %v, want the direction of %v", pooling, len(input), got, want)
					}
				})
			}
			clients.Wait()
			for _, input := range [][]int32{nil, {-1}, make([]int32, 1025)} {
				if _, err := g.Embed(context.Background(), input, 0); infer.CodeOf(err) != infer.InvalidArgument {
					t.Errorf("%d tokens: %v", len(input), err)
				}
			}
		}
	}
}

func embedAlone(t *testing.T, g *Generator, input []int32) []float32 {
	c, err := g.model.NewContext(llama.ContextOptions{Tokens: 1024, Sequences: 1, Batch: 1024, Threads: 1, CacheType: "f32", Pooling: poolings[g.options.Pooling]})
	if err == nil {
		defer c.Close()
		err = c.Decode([]llama.Span{{Tokens: input}})
	}
	if err != nil {
		t.Error(err)
		return make([]float32, 64)
	}
	return slices.Clone(c.Pooled(0))
}

func dot(a, b []float32) (sum float64) {
	for i := range a {
		sum += float64(a[i]) * float64(b[i])
	}
	return sum
}
