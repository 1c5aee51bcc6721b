package generator

import (
	"math"
	"math/rand/v2"
	"slices"

	"neso/internal/llm"
)

var impossible = float32(math.Inf(-1))

const (
	// Below this temperature sampling is greedy, as in vLLM.
	leastTemperature = 1e-5
	// negligible is the log of the ratio to the likeliest token below which one is left out.
	// A million such tokens together have a probability under 1 in 20,000.
	negligible = -24
	// From largeVocabulary on, it pays not to weigh every token.
	largeVocabulary = 1024
)

// A sampler chooses tokens in a few passes over the logits, and sorts none but a few.
// It is scratch space, shared by all sequences.
type sampler struct {
	// tokens are the candidates, and weights their probabilities relative to the likeliest's.
	tokens  []int32
	weights []float32
	heap    []scored
	masses  [weightBuckets]float32
	ties    []float32
	raw     []float32
}

type scored struct {
	token int32
	logit float32
}

// likeliest passes over NaN. The token is -1 if none is possible.
func likeliest(logits []float32) scored {
	best := scored{-1, impossible}
	for token, logit := range logits {
		if logit > best.logit {
			best = scored{int32(token), logit}
		}
	}
	return best
}

// sample applies temperature, min-p, top-k and top-p in that order. Each keeps ties.
func (s *sampler) sample(logits []float32, p *llm.Sampling, random *rand.Rand) (int32, bool) {
	best := likeliest(logits)
	if best.token < 0 || p.Temperature < leastTemperature || math.IsInf(float64(best.logit), 1) {
		return best.token, best.token >= 0
	}
	temperature := min(p.Temperature, 1e6)
	if p.TopP == 1 && p.MinP == 0 && p.TopK <= 0 && len(logits) >= largeVocabulary {
		return s.sampleAll(logits, best.logit, float32(temperature), random), true
	}
	floor := best.logit + float32(temperature*max(negligible, math.Log(p.MinP)))
	if p.TopK > 0 && p.TopK < len(logits) {
		floor = max(floor, s.top(logits, p.TopK)[0].logit)
	}
	total := s.weigh(logits, best.logit, floor, float32(1/temperature))
	least := float32(0)
	if p.TopP < 1 {
		least, total = s.nucleus(p.TopP * total)
	}
	return s.candidateAt(random.Float64()*total, least), true
}

// candidateAt lays the weights from least up end to end, and finds the one at a point.
func (s *sampler) candidateAt(point float64, least float32) (token int32) {
	for i, weight := range s.weights {
		if weight >= least {
			if token, point = s.tokens[i], point-float64(weight); point < 0 {
				break
			}
		}
	}
	return token
}

// sampleAll draws from the whole distribution, yet weighs only its head. Each other token
// stands in with the most that it could weigh, and is rejected in proportion if it is drawn.
// Together those weigh about as much as the likeliest, so two rounds are usual at worst.
func (s *sampler) sampleAll(logits []float32, best, temperature float32, random *rand.Rand) int32 {
	floor := best - temperature*float32(math.Log(float64(len(logits))))
	weight := func(logit float32) float64 { return math.Exp(float64((logit - best) / temperature)) }
	head, most := s.weigh(logits, best, floor, 1/temperature), weight(floor)
	for {
		if point := random.Float64() * (head + most*float64(len(logits))); point < head {
			return s.candidateAt(point, 0)
		}
		if token := random.IntN(len(logits)); logits[token] < floor && random.Float64()*most < weight(logits[token]) {
			return int32(token)
		}
	}
}

// weigh makes candidates of the logits from floor up, and returns the sum of their weights.
func (s *sampler) weigh(logits []float32, best, floor, scale float32) (total float64) {
	tokens, weights := slices.Grow(s.tokens[:0], len(logits))[:len(logits)], slices.Grow(s.weights[:0], len(logits))[:len(logits)]
	n := 0
	for token, logit := range logits {
		if logit >= floor {
			tokens[n], weights[n] = int32(token), logit
			n++
		}
	}
	s.tokens, s.weights = tokens[:n], weights[:n]
	for i, logit := range weights[:n] {
		weight := exp((logit - best) * scale)
		weights[i] = weight
		total += float64(weight)
	}
	return total
}

// exp is e to the x, for x from -80 to 0, to a few parts in a million. It is several times as
// fast as math.Exp, which would take a millisecond for each token of output.
func exp(x float32) float32 {
	power := x * math.Log2E
	whole := int32(power - 0.5)
	f := (power - float32(whole)) * math.Ln2
	series := 1 + f*(1+f*(1.0/2+f*(1.0/6+f*(1.0/24+f*(1.0/120)))))
	return math.Float32frombits(math.Float32bits(series) + uint32(whole)<<23)
}

// Weights fall in buckets by their leading bits: 64 to each halving, with the heaviest first.
const weightBuckets = 4096

func bucket(weight float32) uint32 {
	return (math.Float32bits(1) - math.Float32bits(weight)) >> 17 % weightBuckets
}

// nucleus finds the fewest candidates that reach a mass. It returns their least weight and their sum.
func (s *sampler) nucleus(mass float64) (least float32, total float64) {
	clear(s.masses[:])
	for _, weight := range s.weights {
		s.masses[bucket(weight)] += weight
	}
	last := uint32(0)
	for ; last < weightBuckets-1 && total+float64(s.masses[last]) < mass; last++ {
		total += float64(s.masses[last])
	}
	s.ties = s.ties[:0]
	for _, weight := range s.weights {
		if bucket(weight) == last {
			s.ties = append(s.ties, weight)
		}
	}
	slices.Sort(s.ties)
	for _, weight := range slices.Backward(s.ties) {
		if total >= mass && weight < least {
			break
		}
		least, total = weight, total+float64(weight)
	}
	return least, total
}

// top borrows the k likeliest of the possible tokens, as a heap with the least likely first.
// If there are fewer, it has the token -1 for each that is missing.
func (s *sampler) top(logits []float32, k int) []scored {
	heap := slices.Grow(s.heap[:0], k)[:k]
	for i := range heap {
		heap[i] = scored{-1, impossible}
	}
	for token, logit := range logits {
		if logit > heap[0].logit {
			replaceLeast(heap, scored{int32(token), logit})
		}
	}
	s.heap = heap
	return heap
}

func replaceLeast(heap []scored, with scored) {
	at := 0
	for child := 1; child < len(heap); child = 2*at + 1 {
		if child+1 < len(heap) && heap[child+1].logit < heap[child].logit {
			child++
		}
		if with.logit <= heap[child].logit {
			break
		}
		heap[at], at = heap[child], child
	}
	heap[at] = with
}
