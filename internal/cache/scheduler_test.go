package cache

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched"
	"neso/internal/tensor"
)

// A rig is a cached model that echoes its input after a pause.
type rig struct {
	sched.Scheduler // never set: the cache only submits
	t               *testing.T
	cache           *Cache
	cached          sched.Scheduler
	log             logBuffer

	pause    time.Duration
	runs     atomic.Int64
	failures atomic.Int64 // how many more runs fail
	swaps    atomic.Uint64
	unsound  bool
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func newRig(t *testing.T, opts Options, cfg *pb.ModelConfig) *rig {
	g := &rig{t: t}
	opts.Log = slog.New(slog.NewTextHandler(&g.log, nil))
	g.cache = New(opts)
	t.Cleanup(g.cache.Close)
	g.cached = g.cache.Wrap(Model{
		Config: cfg, Scheduler: g,
		Identity: func() (Identity, bool) { return Identity{Swaps: g.swaps.Load()}, true },
		Sound:    func([]tensor.Tensor) bool { return !g.unsound },
	})
	return g
}

func onFakeTime(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, Options{LocalSize: 1 << 20}, nil)
		g.pause = time.Second
		test(g)
	})
}

func (g *rig) Submit(r *infer.Request) error {
	g.runs.Add(1)
	go func() {
		select {
		case <-r.Context.Done():
			r.Fail(r.Context.Err())
			return
		case <-time.After(g.pause):
		}
		if g.failures.Add(-1) >= 0 {
			r.Fail(errors.New("failed"))
			return
		}
		// As a runtime's would be, the bytes are gone once they are released.
		output := r.Inputs[0]
		data := slices.Clone(output.Data)
		output.Data, output.Block = data, tensor.NewBlock(tensor.Place{}, func() { clear(data) })
		r.Answer([]tensor.Tensor{output})
	}()
	return nil
}

func bytesTensor(name, text string) tensor.Tensor {
	return tensor.Tensor{Name: name, Type: tensor.Uint8, Shape: tensor.Shape{int64(len(text))}, Data: []byte(text)}
}

// send returns where the answer, or the error's text, will be.
func (g *rig) send(text string, changes ...func(*infer.Request)) chan string {
	answer := make(chan string, 1)
	r := &infer.Request{Context: g.t.Context(), Inputs: []tensor.Tensor{bytesTensor("x", text)}}
	r.Sink = infer.SinkFunc(func(response infer.Response) {
		if response.Err != nil {
			answer <- response.Err.Error()
			return
		}
		text := string(response.Outputs[0].Data)
		response.Release()
		answer <- text
	})
	for _, change := range changes {
		change(r)
	}
	if err := g.cached.Submit(r); err != nil {
		g.t.Fatal(err)
	}
	return answer
}

// expect waits for the answers, and checks how often the model has run in all.
func (g *rig) expect(want string, runs int64, answers ...chan string) {
	g.t.Helper()
	var got []string
	for _, answer := range answers {
		got = append(got, <-answer)
	}
	if text := strings.Join(got, "; "); text != want || g.runs.Load() != runs {
		g.t.Errorf("got %.80q after %d runs, want %.80q after %d; the log:\n%s", text, g.runs.Load(), want, runs, g.log.String())
	}
}

func within(ctx context.Context) func(*infer.Request) {
	return func(r *infer.Request) { r.Context = ctx }
}

func TestIdenticalRequestsAreComputedOnce(t *testing.T) {
	onFakeTime(t, func(g *rig) {
		g.expect("a; a; b; a", 2, g.send("a"), g.send("a"), g.send("b"), g.send("a"))
		g.expect("a; b", 2, g.send("a"), g.send("b"))
		if open := len(g.cache.flights.open); open != 0 {
			t.Errorf("%d flights are still open", open)
		}
	})
}

func TestACancellationFailsOnlyItsOwnRequest(t *testing.T) {
	onFakeTime(t, func(g *rig) {
		leaderCtx, cancelLeader := context.WithCancel(g.t.Context())
		followerCtx, cancelFollower := context.WithCancel(g.t.Context())
		leader, follower := g.send("a", within(leaderCtx)), g.send("a", within(followerCtx))
		others := []chan string{g.send("a"), g.send("a"), g.send("a")}
		cancelFollower()
		g.expect("model '': the caller gave up before the request ran: context canceled", 1, follower)
		cancelLeader()
		g.expect("context canceled; a; a; a", 2, append([]chan string{leader}, others...)...)
	})
}

func TestAFailureIsNeitherKeptNorShared(t *testing.T) {
	onFakeTime(t, func(g *rig) {
		g.failures.Store(1)
		began := time.Now()
		g.expect("failed; a; a", 3, g.send("a"), g.send("a"), g.send("a"))
		if took := time.Since(began); took != 2*time.Second {
			t.Errorf("took %v: the followers did not run side by side", took)
		}
		g.expect("a", 3, g.send("a"))
	})
}

func TestWhatDoesNotWaitForALeader(t *testing.T) {
	for name, change := range map[string]func(*infer.Request){
		"a model's call":   func(r *infer.Request) { r.Origin = &infer.Origin{HoldsMemory: true} },
		"another priority": func(r *infer.Request) { r.Priority = 1 },
		"another timeout":  func(r *infer.Request) { r.Timeout = time.Hour },
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, func(g *rig) {
				g.expect("a; a", 2, g.send("a"), g.send("a", change))
				g.expect("a", 2, g.send("a", change))
			})
		})
	}
}

func TestWhatIsNotKept(t *testing.T) {
	onFakeTime(t, func(g *rig) {
		during := g.send("swapped")
		g.swaps.Add(1)
		g.expect("swapped", 1, during)
		g.expect("swapped", 2, g.send("swapped"))

		inSequence := func(r *infer.Request) { r.Sequence.ID = "s" }
		g.expect("swapped", 3, g.send("swapped", inSequence))

		g.unsound = true
		g.expect("unsound", 4, g.send("unsound"))
		g.expect("unsound", 5, g.send("unsound"))
	})
}

func TestAClientCannotChangeSharedMemoryUnderTheHash(t *testing.T) {
	onFakeTime(t, func(g *rig) {
		var region []byte
		var request *infer.Request
		first := g.send("a", func(r *infer.Request) {
			r.Inputs[0].Block = tensor.NewBlock(tensor.Place{Memory: tensor.Shared}, func() {})
			region, request = r.Inputs[0].Data, r
		})
		region[0] = 'b'
		g.expect("a", 1, first)
		g.expect("a", 1, g.send("a"))
		if request.Inputs[0].Block == nil {
			t.Error("the caller did not get its own inputs back to release")
		}
	})
}

func TestAHitKeepsItsPlaceUnderPreserveOrdering(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, Options{LocalSize: 1 << 20}, &pb.ModelConfig{
			SchedulingChoice: &pb.ModelConfig_DynamicBatching{DynamicBatching: &pb.ModelDynamicBatching{PreserveOrdering: true}},
		})
		g.pause = time.Second
		g.expect("a", 1, g.send("a"))
		began := time.Now()
		g.send("b")
		g.expect("a", 2, g.send("a"))
		if time.Since(began) != time.Second {
			t.Error("the hit overtook the miss")
		}
	})
}

func TestTheLeastRecentlyUsedGoesFirst(t *testing.T) {
	g := newRig(t, Options{LocalSize: 25_000}, nil)
	a, b, c, huge := strings.Repeat("a", 10_000), strings.Repeat("b", 10_000), strings.Repeat("c", 10_000), strings.Repeat("d", 25_000)
	for _, step := range []struct {
		text string
		runs int64
	}{{a, 1}, {b, 2}, {a, 2}, {c, 3}, {a, 3}, {huge, 4}, {huge, 5}, {c, 5}, {a, 5}, {b, 6}} {
		g.expect(step.text, step.runs, g.send(step.text))
	}
	if entries, evictions, used := g.cache.local.usage(); entries != 2 || evictions != 2 || used < 20_000 || used > 21_000 {
		t.Errorf("%d entries take %d bytes after %d evictions", entries, used, evictions)
	}
	if log := g.log.String(); strings.Count(log, "larger than the whole cache") != 1 {
		t.Errorf("the log is %q", log)
	}
}
