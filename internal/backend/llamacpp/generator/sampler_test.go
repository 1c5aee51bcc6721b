package generator

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"neso/internal/llm"
)

func randomLogits(random *rand.Rand, size int, spread float64) []float32 {
	logits := make([]float32, size)
	for i := range logits {
		logits[i] = float32(random.NormFloat64() * spread)
	}
	return logits
}

// distribution follows the definitions, by sorting.
func distribution(logits []float32, p llm.Sampling) []float64 {
	order := make([]int, len(logits))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(logits[b], logits[a]) })
	weights, total := make([]float64, len(logits)), 0.0
	for rank, token := range order {
		if w := math.Exp(float64(logits[token]-logits[order[0]]) / p.Temperature); w >= p.MinP && (p.TopK <= 0 || rank < p.TopK) {
			weights[token], total = w, total+w
		}
	}
	kept := 0.0
	for _, token := range order {
		if kept >= p.TopP*total {
			weights[token] = 0
		}
		kept += weights[token]
	}
	for token := range weights {
		weights[token] /= kept
	}
	return weights
}

// A sweep is evenly spaced numbers in place of random ones, so that counts are exact.
type sweep struct{ next, stride uint64 }

func (s *sweep) Uint64() uint64 {
	s.next += s.stride
	return s.next - s.stride/2
}

func TestSamplesFollowTheDefinedDistribution(t *testing.T) {
	const draws = 1 << 10
	random := rand.New(rand.NewPCG(1, 2))
	var s sampler
	for range 60 {
		logits := randomLogits(random, 200, []float64{0.01, 1, 5}[random.IntN(3)])
		p := llm.Sampling{
			Temperature: []float64{0.2, 1, 2}[random.IntN(3)], TopP: []float64{1, 0.9, 0.5, 1e-9}[random.IntN(4)],
			TopK: []int{-1, 0, 1, 7, 500}[random.IntN(5)], MinP: []float64{0, 0, 0.1}[random.IntN(3)],
		}
		counts, even := make([]float64, len(logits)), rand.New(&sweep{stride: 1 << 53 / draws})
		for range draws {
			token, _ := s.sample(logits, &p, even)
			counts[token]++
		}
		for token, want := range distribution(logits, p) {
			if math.Abs(counts[token]-want*draws) > 1.01 || want == 0 && counts[token] > 0 {
				t.Fatalf("%+v: token %d came %v times, want %.1f", p, token, counts[token], want*draws)
			}
		}
	}
}

func TestTheTailOfALargeVocabularyGetsItsShare(t *testing.T) {
	const draws = 20_000
	// Four groups of tokens: the first and 10 others are the head, and the rest the tail.
	logits := make([]float32, largeVocabulary)
	group := func(token int) int { return min(token, 1) + min(token/11, 1) + min(token/500, 1) }
	for token := range logits {
		logits[token] = []float32{3, -2, -11.5, -14}[group(token)]
	}
	p := llm.Sampling{Temperature: 2, TopP: 1}
	var want, got [4]float64
	for token, probability := range distribution(logits, p) {
		want[group(token)] += probability * draws
	}
	var s sampler
	random := rand.New(rand.NewPCG(7, 8))
	for range draws {
		token, _ := s.sample(logits, &p, random)
		got[group(int(token))]++
	}
	for i := range want {
		if math.Abs(got[i]-want[i]) > 4*math.Sqrt(want[i]) {
			t.Errorf("got %v, want about %.0f", got, want)
		}
	}
}

func TestLogitsThatAreNotFinite(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	for _, c := range []struct {
		logits []float32
		want   int32
	}{{[]float32{nan, 1, -inf}, 1}, {[]float32{1, nan, inf}, 2}, {[]float32{nan, -inf, nan}, -1}, {[]float32{3e38, -3e38, 0}, 0}} {
		for _, temperature := range []float64{0, 1, 1e300} {
			var s sampler
			s.keepRaw(c.logits)
			got, ok := s.sample(c.logits, &llm.Sampling{Temperature: temperature, TopP: 0.9, TopK: 2}, rand.New(rand.NewPCG(1, 1)))
			if got != c.want || ok != (c.want >= 0) || ok && s.logprobs(got, 5)[0].Logprob != 0 {
				t.Errorf("%v at %v: got %d, %v", c.logits, temperature, got, ok)
			}
		}
	}
}

func TestLogprobsAreTheLogSoftmax(t *testing.T) {
	logits := randomLogits(rand.New(rand.NewPCG(3, 4)), 5000, 4)
	want := distribution(logits, llm.Sampling{Temperature: 1, TopP: 1})
	sorted := slices.Sorted(slices.Values(want))
	var s sampler
	s.keepRaw(logits)
	step := s.logprobs(17, 3)
	if len(step) != 4 || step[0].Token != 17 || step[1].Rank != 1 || step[3].Rank != 3 {
		t.Fatalf("got %+v", step)
	}
	for _, c := range step {
		if math.Abs(float64(c.Logprob)-math.Log(want[c.Token])) > 1e-4 || sorted[len(sorted)-c.Rank] != want[c.Token] {
			t.Errorf("got %+v, want %v", c, math.Log(want[c.Token]))
		}
	}
}

func BenchmarkSample(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	logits := randomLogits(random, 128256, 2.5)
	logits[500] = 20
	for name, p := range map[string]llm.Sampling{
		"greedy": {}, "plain": {Temperature: 1, TopP: 1}, "top-p": {Temperature: 1, TopP: 0.9}, "top-k": {Temperature: 0.8, TopP: 0.9, TopK: 40},
	} {
		b.Run(name, func(b *testing.B) {
			var s sampler
			for b.Loop() {
				s.sample(logits, &p, random)
			}
		})
	}
}
