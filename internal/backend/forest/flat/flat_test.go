package flat

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

const features, outputs = 5, 3

// A sample is a generated forest, with plain and slow ways to its answers.
type sample struct {
	trees []Tree
	rng   *rand.Rand
}

func newSample(seed uint64, trees, depth int) *sample {
	s := &sample{rng: rand.New(rand.NewPCG(seed, 0))}
	for range trees {
		width := 1 + s.rng.IntN(2)
		t := Tree{Output: s.rng.IntN(outputs - width + 1)}
		s.grow(&t, width, depth, seed%2 == 0)
		s.trees = append(s.trees, t)
	}
	return s
}

// number often repeats itself, so that rows meet thresholds.
func (s *sample) number() float64 {
	odd := []float64{0, math.Copysign(0, -1), 1e-35, -1e-35, 1e-46, 1e300, -1e300, math.Inf(1), math.Inf(-1), math.NaN(), 40, 1 << 24}
	if s.rng.IntN(4) == 0 {
		return odd[s.rng.IntN(len(odd))]
	}
	return float64(s.rng.IntN(50)-10) / 10
}

func (s *sample) grow(t *Tree, width, depth int, categorical bool) int {
	id, coin := len(t.Nodes), func() bool { return s.rng.IntN(2) == 0 }
	t.Nodes = append(t.Nodes, Node{Cover: float64(s.rng.IntN(6))})
	if depth == 0 {
		for range width {
			t.Nodes[id].Values = append(t.Nodes[id].Values, s.rng.NormFloat64())
		}
		return id
	}
	n := Node{Feature: s.rng.IntN(features), MissingLeft: coin(), ZeroIsMissing: coin(), Threshold: s.number(), Inclusive: coin()}
	if categorical && coin() {
		n = Node{Feature: n.Feature, MissingLeft: coin(), Categorical: true, Truncated: coin(), Categories: []uint32{0, 2, 29, 40}[s.rng.IntN(3):][:s.rng.IntN(3)]}
	}
	n.Left, n.Right = s.grow(t, width, depth-1, categorical), s.grow(t, width, s.rng.IntN(min(depth, 3)), categorical)
	if n.Cover = t.Nodes[n.Left].Cover + t.Nodes[n.Right].Cover; coin() {
		n.Left, n.Right = n.Right, n.Left
	}
	t.Nodes[id] = n
	return id
}

func (s *sample) rows(count int) []float32 {
	rows := make([]float32, count*features)
	for i := range rows {
		rows[i] = float32(s.number())
	}
	return rows
}

func goesLeft(n *Node, value float32) bool {
	switch x := float64(value); {
	case math.IsNaN(x), n.ZeroIsMissing && math.Abs(x) <= float64(ZeroBand):
		return n.MissingLeft
	case n.Categorical:
		return (x >= 0 || n.Truncated) && slices.ContainsFunc(n.Categories, func(c uint32) bool { return float64(c) == math.Trunc(x) })
	default:
		return x < n.Threshold || n.Inclusive && x == n.Threshold
	}
}

// margins are those expected if only the features with a bit in known are.
func (s *sample) margins(row []float32, known int) (margins [outputs]float64) {
	var visit func(t Tree, id int, weight float64)
	visit = func(t Tree, id int, weight float64) {
		n := &t.Nodes[id]
		for i, value := range n.Values {
			margins[t.Output+i] += weight * value
		}
		if n.Values != nil || weight == 0 {
			return
		}
		left := 0.5
		switch isKnown := known>>n.Feature&1 == 1; {
		case isKnown && goesLeft(n, row[n.Feature]):
			left = 1
		case isKnown:
			left = 0
		case n.Cover > 0:
			left = t.Nodes[n.Left].Cover / n.Cover
		}
		visit(t, n.Left, weight*left)
		visit(t, n.Right, weight*(1-left))
	}
	for _, t := range s.trees {
		visit(t, 0, 1)
	}
	return margins
}

func newBuilder(t testing.TB) *Builder {
	b, err := NewBuilder(Info{Features: features, Classes: []int{outputs}, Link: Identity}, make([]float64, outputs), false)
	must(t, err)
	return b
}

func (s *sample) bytes(t testing.TB) []byte {
	b := newBuilder(t)
	for _, tree := range s.trees {
		must(t, b.Add(tree))
	}
	var out bytes.Buffer
	_, err := b.WriteTo(&out)
	must(t, err)
	return out.Bytes()
}

func (s *sample) open(t testing.TB) *Predictor {
	f, err := Open(s.bytes(t))
	must(t, err)
	return f.NewPredictor()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPredictionsFollowTheTrees(t *testing.T) {
	for seed := range uint64(40) {
		s := newSample(seed, int(seed%20), int(seed%17))
		p := s.open(t)
		for _, count := range []int{1, 7, 8, 35, maxBlockRows + 9, 2} {
			rows, scores := s.rows(count), make([]float32, count*outputs)
			must(t, p.Predict(t.Context(), rows, scores))
			for i := range count {
				row := rows[i*features:][:features]
				for k, want := range s.margins(row, -1) {
					if got := scores[i*outputs+k]; got != float32(want) {
						t.Fatalf("seed %d: output %d of %v is %v, want %v", seed, k, row, got, want)
					}
				}
			}
		}
	}
}

func TestSHAPValuesAreShapleys(t *testing.T) {
	weights := []float64{1. / 5, 1. / 20, 1. / 30, 1. / 20, 1. / 5} // by the number of other features known
	for seed := range uint64(60) {
		s := newSample(seed, 3, int(seed))
		const count, size = 3, outputs * (features + 1)
		rows, values := s.rows(count), make([]float32, count*size)
		must(t, s.open(t).Explain(t.Context(), rows, values))
		for i := range count {
			row := rows[i*features:][:features]
			var want [outputs][features + 1]float64
			for known := range 1 << features {
				for k, margin := range s.margins(row, known) {
					for f := range features {
						if others := bits.OnesCount(uint(known &^ (1 << f))); known>>f&1 == 1 {
							want[k][f] += weights[others] * margin
						} else {
							want[k][f] -= weights[others] * margin
						}
					}
					if known == 0 {
						want[k][features] = margin
					}
				}
			}
			for j, got := range values[i*size:][:size] {
				if !(math.Abs(float64(got)-want[j/(features+1)][j%(features+1)]) < 1e-6) {
					t.Fatalf("seed %d: %v has the values %v, want %v", seed, row, values[i*size:][:size], want)
				}
			}
		}
	}
}

func TestGaussRuleIsExactForDeepTrees(t *testing.T) {
	for _, n := range []int{1, 2, 7, 300} {
		points, weights := gaussRule(n)
		integral := 0.0
		for i, point := range points {
			integral += weights[i] * math.Pow(point, float64(2*n-1))
		}
		if want := 1 / float64(2*n); math.Abs(integral/want-1) > 1e-10 {
			t.Errorf("%d points give %v, want %v", n, integral, want)
		}
	}
}

func TestCallsDoNotAllocate(t *testing.T) {
	s := newSample(2, 10, 10)
	p, rows, out := s.open(t), s.rows(21), make([]float32, 21*outputs*(features+1))
	if count := testing.AllocsPerRun(3, func() {
		_, _ = p.Predict(context.Background(), rows, out), p.Explain(context.Background(), rows, out)
	}); count != 0 {
		t.Errorf("they allocate %v times", count)
	}
}

func TestCancelledCallsStop(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	s := newSample(1, 2, 2)
	p, out := s.open(t), make([]float32, outputs*(features+1))
	for _, err := range []error{p.Predict(ctx, s.rows(1), out), p.Explain(ctx, s.rows(1), out)} {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	}
}

func TestUnsoundTreesAreRefused(t *testing.T) {
	leaf := Node{Values: []float64{1}}
	for want, tree := range map[string]Tree{
		"empty":                 {},
		"the child 0":           {Nodes: []Node{{Left: 1}, leaf}},
		"the child 1":           {Nodes: []Node{{Left: 1, Right: 1}, leaf}},
		"the child 2":           {Nodes: []Node{{Left: 1, Right: 2}, leaf}},
		"feature 5, of 5":       {Nodes: []Node{{Feature: features, Left: 1, Right: 2}, leaf, leaf}},
		"leaves of 1 and of 2":  {Nodes: []Node{{Left: 1, Right: 2}, leaf, {Values: []float64{1, 2}}}},
		"outputs 3 to 3, of 3":  {Nodes: []Node{leaf}, Output: outputs},
		"it is deeper than 409": newSample(1, 1, maxDepth+1).trees[0],
	} {
		if err := newBuilder(t).Add(tree); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
