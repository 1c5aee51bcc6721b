package dynamic

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
	"neso/internal/sched"
)

const (
	goal     = 50 * ms
	mostRows = 32
)

var (
	allRates = flag.Bool("all-rates", false, "compare a latency target with fixed settings at four rates, not one, and on the awkward shapes too")
	loadSeed = flag.Uint64("load-seed", 1, "the seed of that comparison's arrivals and execution times")
)

// A shape is a model's time in milliseconds for its nth execution, a share of the way through the load.
type shape struct {
	name      string
	instances int
	noise     float64 // the standard deviation of the time's logarithm
	time      func(rows float64, n int, progress float64) float64
}

func linear(fixed, each float64) func(float64, int, float64) float64 {
	return func(rows float64, _ int, _ float64) float64 { return fixed + each*rows }
}

var shapes = []shape{
	{"flat", 1, 0, linear(10, 0)},
	{"flat and tight", 1, 0, linear(30, 0)},
	{"linear", 1, 0, linear(5, 1)},
	{"proportional", 1, 0, linear(0, 3)},
	{"noisy", 1, 0.15, linear(5, 1)},
	{"drifting", 1, 0, func(rows float64, _ int, progress float64) float64 { return (5 + rows) * (0.6 + progress) }},
	{"slow first run", 1, 0, func(rows float64, n int, _ float64) float64 {
		if n == 0 {
			return 300
		}
		return 5 + rows
	}},
	{"three instances", 3, 0.05, linear(8, 1.5)},
	{"fast", 1, 0.1, linear(0.5, 0.02)},
	{"concave", 1, 0.05, func(rows float64, _ int, _ float64) float64 { return 6 * math.Sqrt(rows) }},
}

// On awkward shapes a line is a poor estimate, or the margin is much of the time to spare.
var awkward = []shape{
	{"convex", 1, 0.05, func(rows float64, _ int, _ float64) float64 { return 4 + 0.3*rows + 0.05*rows*rows }},
	{"steps of 8 rows", 1, 0.02, func(rows float64, _ int, _ float64) float64 { return 3 + 8*math.Ceil(rows/8) }},
	{"very noisy", 1, 0.35, linear(4, 0.5)},
	{"noisy and tight", 2, 0.08, linear(25, 1)},
	{"eight instances", 8, 0.1, linear(6, 2)},
	{"stalling", 1, 0.05, func(rows float64, n int, _ float64) float64 {
		if _, luck := math.Modf(float64(n) * math.Phi); luck < (5+rows)/2500 { // once in 2.5 s of work
			return 120
		}
		return 5 + rows
	}},
	{"jumping", 2, 0.05, func(rows float64, _ int, progress float64) float64 {
		return (4 + rows) * (1 + 0.7*float64(int(6*progress)%2))
	}},
}

// capacity is about the rate that the shape can answer in time, per second.
func (s shape) capacity() (rate float64) {
	for rows := 1.0; rows <= mostRows; rows++ {
		if took := s.time(rows, 1, 0.5); rows == 1 || took <= max(25, s.time(1, 1, 0.5)) {
			rate = float64(s.instances) * rows / took * 1000
		}
	}
	return rate
}

// executions returns a source of the times that one instance takes. The load's length seeds it.
func (s shape) executions(instance int, length time.Duration) func(rows int, at time.Duration) time.Duration {
	random, n := rand.New(rand.NewPCG(uint64(length), uint64(instance))), -1
	return func(rows int, at time.Duration) time.Duration {
		n++
		return time.Duration(s.time(float64(rows), n, float64(at)/float64(length)) * math.Exp(s.noise*random.NormFloat64()) * float64(ms))
	}
}

// arrivals come as a Poisson process of bursts. A burst has the given mean size, and lasts 2 ms.
func arrivals(seed uint64, count int, rate float64, burst int) (times []time.Duration) {
	random, at := rand.New(rand.NewPCG(seed, uint64(burst))), time.Duration(0)
	for len(times) < count {
		at += time.Duration(random.ExpFloat64() * float64(burst) / rate * float64(time.Second))
		for range 1 + random.IntN(2*burst-1) {
			times = append(times, at+time.Duration(random.Int64N(int64(2*ms))))
		}
	}
	slices.Sort(times)
	return times
}

// replay sends the load to a scheduler, and counts the answers in time and the late ones.
func replay(t *testing.T, config string, model shape, load []time.Duration) (timely, late int) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var instances []sched.Executor
		for i := range model.instances {
			next := model.executions(i, load[len(load)-1])
			instances = append(instances, executorFunc(func(b *infer.Batch) { taking(next(b.Rows, time.Since(start)))(b) }))
		}
		s := New(parseConfig(t, config), instances, sched.Unbounded{}, nil)
		defer s.Close()
		var mu sync.Mutex
		var unanswered sync.WaitGroup
		for _, at := range load {
			time.Sleep(at - time.Since(start))
			unanswered.Add(1)
			sink := infer.SinkFunc(func(response infer.Response) {
				defer unanswered.Done()
				mu.Lock()
				defer mu.Unlock()
				switch {
				case response.Err != nil:
				case time.Since(start)-at <= goal:
					timely++
				default:
					late++
				}
			})
			if err := s.Submit(&infer.Request{Context: context.Background(), Rows: 1, Sink: sink}); err != nil {
				sink(infer.Response{Err: err})
			}
		}
		unanswered.Wait()
	})
	return timely, late
}

func TestTargetComesWithinFivePercentOfTheBestFixedSetting(t *testing.T) {
	if testing.Short() {
		t.Skip("searches 400 settings for each load")
	}
	for _, model := range shapes {
		compare(t, model, 0.95, 0.01)
	}
}

func TestTargetStaysUsefulOnAwkwardShapes(t *testing.T) {
	if !*allRates {
		t.Skip("needs -all-rates")
	}
	for _, model := range awkward {
		compare(t, model, 0.8, 0.05)
	}
}

// compare wants at least a share of the best fixed setting's timely answers, and at most a share of the answers late.
func compare(t *testing.T, model shape, leastGoodput, mostLate float64) {
	t.Helper()
	shares := []float64{1.2}
	if *allRates {
		shares = []float64{0.3, 0.8, 1.2, 3}
	}
	for _, burst := range []int{1, 24} {
		for _, share := range shares {
			t.Run(fmt.Sprintf("%s/bursts of %d/%v of capacity", model.name, burst, share), func(t *testing.T) {
				count := int(12000 * max(share/2, 1))
				if burst > 1 && model.time(1, 1, 0) > 25 {
					count *= 4 // over so few executions, luck alone puts the best setting 3% ahead
				}
				load := arrivals(*loadSeed, count, share*model.capacity(), burst)
				best, most := bestFixed(model, load)
				if share == 1.2 && burst > 1 { // the search must agree with the scheduler
					if got, _ := replay(t, best.config(), model, load); math.Abs(float64(got-most)) > 0.01*float64(most) {
						t.Fatalf("%+v answers %d in time, but the search counted %d", best, got, most)
					}
				}
				timely, late := replay(t, targeting(goal, mostRows, ""), model, load)
				goodput, lateShare := float64(timely)/float64(most), float64(late)/float64(timely+late)
				t.Logf("%.3f of %+v; %.1f%% late", goodput, best, 100*lateShare)
				if goodput < leastGoodput || lateShare > mostLate {
					t.Errorf("%d answers in time, against %d; and %d late", timely, most, late)
				}
			})
		}
	}
}

func targeting(latency time.Duration, size int, batching string) string {
	return fmt.Sprintf(`max_batch_size: %d dynamic_batching { %s } parameters { key: "neso.latency_target" value { string_value: "%v" } }`, size, batching, latency)
}
