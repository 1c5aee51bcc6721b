package report

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func labels(r ruler) []string {
	var labels []string
	for _, tick := range r.ticks {
		labels = append(labels, tickLabel(tick))
	}
	return labels
}

func TestTicks(t *testing.T) {
	for _, test := range []struct {
		scale  Scale
		values []float64
		want   string
	}{
		{Auto, []float64{480, 2900}, "0 500 1k 1.5k 2k 2.5k 3k"},
		{Auto, []float64{0.29}, "0 0.05 0.1 0.15 0.2 0.25 0.3"},
		{Auto, []float64{0}, "0 1"},
		{Auto, []float64{1, 3}, "0 1 2 3"},
		{Auto, []float64{2, 90}, "2 5 10 20 50 100"},
		{Auto, []float64{0.3, 4000}, "0.1 1 10 100 1k 10k"},
		{Auto, []float64{0.02, 3e7}, "0.01 1 100 10k 1M 100M"},
		{Linear, []float64{2, 90}, "0 20 40 60 80 100"},
		{Log, []float64{5}, "5 10"},
		{Log, []float64{-3, 7}, "-4 -2 0 2 4 6 8"},
	} {
		if got := strings.Join(labels(fit(test.scale, test.values)), " "); got != test.want {
			t.Errorf("%v: got %s, want %s", test.values, got, test.want)
		}
	}
}

func TestMinorTicksLieOnlyBetweenPowersOfTen(t *testing.T) {
	if got := fit(Log, []float64{1, 1000}).minorTicks(); len(got) != 24 || got[0] != 2 || got[8] != 20 || got[23] != 900 {
		t.Errorf("from 1 to 1000: got %v", got)
	}
	if got := fit(Log, []float64{1, 100}).minorTicks(); got != nil {
		t.Errorf("between 1, 2, 5 and so on: got %v", got)
	}
}

func TestAnyValuesFitBetweenFewDistinctTicks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		values := make([]float64, 1+random.IntN(3))
		reach := []float64{1, 10, 199}[random.IntN(3)]
		for i := range values {
			values[i] = []float64{1, 1, 1, 1, 0, -1}[random.IntN(6)] * math.Pow(10, reach*(2*random.Float64()-1))
		}
		r := fit(Scale(random.IntN(3)), values)
		if n := len(slices.Compact(labels(r))); n != len(r.ticks) || n < 2 || n > maxTicks {
			t.Fatalf("%v has the ticks %v", values, labels(r))
		}
		for _, v := range values {
			if at := r.at(v); !(at > -1e-6 && at < 100+1e-6) {
				t.Fatalf("%v lies at %v%% of %v", v, at, labels(r))
			}
		}
	}
}

func TestNumber(t *testing.T) {
	for v, want := range map[float64]string{
		0: "0", 0.012345: "0.0123", 1.5: "1.50", 9.996: "10.0", 99.94: "99.9", 999.6: "1,000", -123456.7: "-123,457",
		1234567: "1,234,567", 2.5e-7: "2.5e-07", 1e300: "1e+300", math.Inf(1): "–", math.NaN(): "–",
	} {
		if got := Number(v); got != want {
			t.Errorf("%v: got %s, want %s", v, got, want)
		}
	}
}
