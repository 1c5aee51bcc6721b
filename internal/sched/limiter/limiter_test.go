package limiter

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"neso/internal/cpu"
	"neso/internal/infer"
)

const sequences = "sequence_batching { max_sequence_idle_microseconds: 1000000000 }"

func onBothSchedulers(t *testing.T, supplies []Supply, test func(g *rig, config string)) {
	t.Helper()
	for name, config := range map[string]string{"dynamic": "", "sequence": sequences} {
		t.Run(name, func(t *testing.T) { withRig(t, supplies, func(g *rig) { test(g, config) }) })
	}
}

func TestWhichInstancesRunTogether(t *testing.T) {
	for _, c := range []struct {
		a, b     string
		supplies []Supply
		together bool
	}{
		{"r=2", "r=1", nil, false},
		{"r=2", "q=2", nil, true},
		{"r=2", "r=0", nil, true},
		{"r=2", "r=1", []Supply{{"r", 3, AnyDevice}}, true},
		{"r=2", "r=1", []Supply{{"r", 2, AnyDevice}, {"r", 3, 0}}, true},
		{"r=2", "r=1", []Supply{{"r", 3, 1}, {"q", 3, AnyDevice}}, false},
		{"r=2 q=1", "r=1 q=1", []Supply{{"r", 3, AnyDevice}}, false},
		{"r=1 @0", "r=1 @1", nil, true},
		{"r=1", "r=1 @0", nil, false},
		{"r=1 @0 @1", "r=1 @1", nil, false},
		{"r=1! @0", "r=1! @1", nil, false},
		{"r=1! @0", "r=1! @1", []Supply{{"r", 2, 7}}, true},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			onBothSchedulers(t, c.supplies, func(g *rig, config string) {
				a, b := g.load("a", config, c.a), g.load("b", config, c.b)
				a.send(1)
				b.send(1)
				g.wantStarts(map[bool]string{true: "0s a, 0s b", false: "0s a, 1s b"}[c.together])
			})
		})
	}
}

func TestAPoolFollowsTheLargestDemand(t *testing.T) {
	withRig(t, nil, func(g *rig) {
		a := g.load("a", "", "r=1", "r=1")
		a.send(2)
		time.Sleep(time.Second / 2)
		large := g.load("large", "", "r=2")
		time.Sleep(9500 * time.Millisecond)
		large.unload()
		a.send(2)
		g.wantStarts("0s a, 500ms a', 10s a, 11s a'")
	})
}

func TestModelsThatCouldNotRunAreRefused(t *testing.T) {
	withRig(t, []Supply{{"r", 2, AnyDevice}}, func(g *rig) {
		g.load("a", "", "r=1")
		for words, want := range map[string]string{
			"q=1, r=3":  "needs 3 of the resource 'r', and --rate-limit-resource allows 2",
			"r=1!":      "'r' is both global and per device: model 'a' has it with global: false",
			"q=1!, q=1": "'q' is both global and per device: model 'b'",
		} {
			var instances []Instance
			for each := range strings.SplitSeq(words, ",") {
				instances = append(instances, instance(each))
			}
			if _, err := g.Add("b", instances); infer.CodeOf(err) != infer.InvalidArgument || !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("%s: got %v, want %s", words, err, want)
			}
		}
		g.load("a", "", "r=1!") // a reload may change its mind
	})
}

func shares(starts []string) map[string]int {
	counts := map[string]int{}
	for _, start := range starts {
		counts[strings.Fields(start)[1]]++
	}
	return counts
}

func TestTurnsAreInverseToPriority(t *testing.T) {
	onBothSchedulers(t, nil, func(g *rig, config string) {
		a, b, c := g.load("a", config, "r=1"), g.load("b", config, "r=1 /2"), g.load("c", config, "r=1 /4")
		// Neither a long run alone nor a busy neighbour changes the shares.
		a.send(100)
		time.Sleep(time.Hour)
		g.load("other", config, "q=1 /9").send(70)
		for _, m := range []*model{a, b, c} {
			m.send(70)
		}
		contested := slices.DeleteFunc(g.finish()[100:], func(start string) bool { return strings.HasSuffix(start, "other") })
		if got, want := shares(contested[:70]), map[string]int{"a": 40, "b": 20, "c": 10}; !maps.Equal(got, want) {
			g.t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestPrioritiesDivideOneModelsWork(t *testing.T) {
	withRig(t, nil, func(g *rig) {
		a := g.load("a", "", "/1", "/2")
		for range 30 {
			g.must(<-a.submit(g.t.Context()))
			time.Sleep(time.Second)
		}
		if got, want := shares(g.finish()), map[string]int{"a": 20, "a'": 10}; !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestSmallDemandsDoNotStarveALargeOne(t *testing.T) {
	onBothSchedulers(t, nil, func(g *rig, config string) {
		a, b, large := g.load("a", config, "r=1"), g.load("b", config, "r=1"), g.load("large", config, "r=2")
		a.send(2)
		time.Sleep(time.Second / 2) // so that the pool is never empty by chance
		b.send(1)
		large.send(1)
		g.wantStarts("0s a, 500ms b, 1.5s large, 2.5s a")
	})
}

func TestWaitingRequestsKeepTheirTimeoutsAndLeaveTheLine(t *testing.T) {
	withRig(t, nil, func(g *rig) {
		a, b := g.load("a", "", "r=1"), g.load("b", "", "r=1")
		large := g.load("large", "max_batch_size: 1 dynamic_batching { default_queue_policy { default_timeout_microseconds: 300000 } }", "r=2")
		a.send(1)
		outcome := large.submit(g.t.Context())
		b.send(1)
		if err := <-outcome; infer.CodeOf(err) != infer.Unavailable || time.Since(g.start) != 300*time.Millisecond {
			t.Errorf("got %v after %v", err, time.Since(g.start))
		}
		g.wantStarts("0s a, 300ms b")
	})
}

func TestACancelledRequestLeavesTheLine(t *testing.T) {
	onBothSchedulers(t, nil, func(g *rig, config string) {
		a, b, large := g.load("a", config, "r=1"), g.load("b", config, "r=1"), g.load("large", config, "r=2")
		ctx, cancel := context.WithTimeout(context.Background(), 300*time.Millisecond)
		defer cancel()
		a.send(1)
		large.submit(ctx)
		b.send(1)
		g.wantStarts("0s a, 300ms b")
	})
}

func TestABatchThatWaitsToFillHoldsNothing(t *testing.T) {
	withRig(t, nil, func(g *rig) {
		g.load("a", "max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 5000000 }", "r=1").send(2)
		g.load("b", "", "r=1").send(1)
		g.wantStarts("0s b, 5s a")
	})
}

func TestAnInstanceThatWaitsForAThreadHoldsNothing(t *testing.T) {
	onBothSchedulers(t, nil, func(g *rig, config string) {
		g.threads = cpu.NewBudget(1)
		g.load("a", config, "q=1", "r=1").send(2)
		g.load("b", config, "r=1").send(1)
		if got := g.finish(); len(got) != 3 || got[1] != "0s b" {
			g.t.Errorf("got %v, want b to run at once", got)
		}
	})
}

func TestACallRunsOnItsCallersResources(t *testing.T) {
	onBothSchedulers(t, nil, func(g *rig, config string) {
		outer, inner := g.load("outer", config, "r=1"), g.load("inner", config, "r=1 q=1")
		// One waits for the caller, and the other only for the first; both are ahead of the call.
		wide, narrow := g.load("wide", config, "r=1 q=1"), g.load("narrow", config, "q=1")
		g.work = func(name string, b *infer.Batch) {
			if time.Sleep(time.Second); name == "outer" {
				inner.call(b)
				time.Sleep(time.Second)
			}
		}
		outer.send(1)
		wide.send(1)
		narrow.send(1)
		g.wantStarts("0s outer, 1s inner, 3s wide, 4s narrow")
	})
}

// Models call only those after them, so that any hang is the limiter's.
func TestRandomLoadsEndAndKeepWithinThePools(t *testing.T) {
	for seed := range uint64(60) {
		withRig(t, nil, func(g *rig) {
			var mu sync.Mutex
			random := rand.New(rand.NewPCG(seed, 0))
			draw := func(n int) int {
				mu.Lock()
				defer mu.Unlock()
				return random.IntN(n)
			}
			g.threads = cpu.NewBudget(64 >> (5 * (seed % 2)))
			var models []*model
			needs, sizes, used := map[string][2]int{}, [2]int{}, [2]int{}
			for i := range 5 {
				var instances []string
				for j := range 1 + draw(3) {
					need := [2]int{draw(4), draw(3)}
					needs[fmt.Sprint(i, strings.Repeat("'", j))] = need
					sizes = [2]int{max(sizes[0], need[0]), max(sizes[1], need[1])}
					instances = append(instances, fmt.Sprintf("r=%d q=%d! /%d", need[0], need[1], draw(4)))
				}
				models = append(models, g.load(fmt.Sprint(i), []string{"", sequences}[draw(2)], instances...))
			}
			use := func(name string, sign int) {
				mu.Lock()
				defer mu.Unlock()
				for i, count := range needs[name] {
					if used[i] += sign * count; used[i] > sizes[i] {
						t.Errorf("seed %d: %d are in use, of %d", seed, used[i], sizes[i])
					}
				}
			}
			g.work = func(name string, b *infer.Batch) {
				use(name, 1)
				time.Sleep(time.Duration(1+draw(900)) * time.Millisecond)
				use(name, -1)
				if later := models[name[0]-'0'+1:]; len(later) > 0 && draw(2) == 0 {
					later[draw(len(later))].call(b)
				}
			}
			for range 40 {
				models[draw(5)].submit(g.t.Context())
				time.Sleep(time.Duration(draw(300)) * time.Millisecond)
			}
			g.finish()
		})
	}
}
