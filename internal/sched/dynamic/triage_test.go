package dynamic

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
)

const work = 20 * ms

// stoppable is taking for a model that stops once its first caller has gone.
func stoppable(b *infer.Batch) {
	select {
	case <-time.After(work):
	case <-b.Requests[0].Context.Done():
	}
	for _, r := range b.Requests {
		r.Answer(nil)
	}
}

// A caller returns the context of one who waits for so long.
type caller func(patience time.Duration) (context.Context, func())

func withDeadline(patience time.Duration) (context.Context, func()) {
	return context.WithTimeout(context.Background(), patience)
}

// hangingUp is noticed late, as a closed HTTP connection is.
func hangingUp(patience time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancel(context.Background())
	time.AfterFunc(patience+15*ms, cancel)
	return ctx, cancel
}

// flood offers a load with Poisson arrivals, and counts the answers that come in time.
func (g *rig) flood(who caller, patience, gap, length time.Duration) *atomic.Int64 {
	good, random := new(atomic.Int64), rand.New(rand.NewPCG(1, 2))
	for began := time.Now(); time.Since(began) < length; time.Sleep(time.Duration(random.ExpFloat64() * float64(gap))) {
		ctx, cancel := who(patience)
		sent := time.Now()
		r := &infer.Request{Context: ctx, Rows: 1, Sink: infer.SinkFunc(func(response infer.Response) {
			if response.Err == nil && time.Since(sent) < patience {
				good.Add(1)
			}
			cancel()
		})}
		if err := g.Submit(r); err != nil {
			g.t.Error(err)
		}
	}
	return good
}

func TestGoodputSurvivesOverload(t *testing.T) {
	const length = 5 * time.Second
	for name, c := range map[string]struct {
		config   string
		model    executorFunc
		who      caller
		patience time.Duration
		rows     int // in a batch
		load     int // times capacity
	}{
		"deadlines":                      {"", taking(work), withDeadline, 200 * ms, 1, 10},
		"deadlines, stoppable":           {"", stoppable, withDeadline, 200 * ms, 1, 10},
		"tight deadlines":                {"", taking(work), withDeadline, 2 * work, 1, 10},
		"hang-ups":                       {"", taking(work), hangingUp, 200 * ms, 1, 10},
		"hang-ups, stoppable":            {"", stoppable, hangingUp, 200 * ms, 1, 10},
		"hang-ups, at twice the limit":   {"", taking(work), hangingUp, 200 * ms, 1, 2},
		"batches":                        {"max_batch_size: 4 dynamic_batching {}", taking(work), hangingUp, 200 * ms, 4, 10},
		"a target beyond their patience": {targeting(time.Second, 4, ""), taking(work), withDeadline, 200 * ms, 4, 4},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, c.config, one(c.model), func(g *rig) {
				good := g.flood(c.who, c.patience, work/time.Duration(c.rows*c.load), length).Load()
				if capacity := int64(length/work) * int64(c.rows); good*100 < capacity*90 {
					t.Errorf("%d answers came in time, and the model can give %d", good, capacity)
				}
				time.Sleep(time.Minute)
			})
		})
	}
}

func TestPatientCallerIsAnsweredDuringOverload(t *testing.T) {
	withRig(t, "", one(taking(work)), func(g *rig) {
		const patience = 200 * ms
		var waited atomic.Int64
		time.AfterFunc(time.Second, func() {
			sent := time.Now()
			_ = g.Submit(&infer.Request{Context: context.Background(), Sink: infer.SinkFunc(func(response infer.Response) {
				if response.Err == nil {
					waited.Store(int64(time.Since(sent)))
				}
			})})
		})
		g.flood(hangingUp, patience, work/10, 3*time.Second)
		if got := time.Duration(waited.Load()); got == 0 || got > 3*patience {
			t.Errorf("it waited %v", got)
		}
		time.Sleep(time.Minute)
	})
}

func TestArrivalOrderHolds(t *testing.T) {
	for name, c := range map[string]struct {
		config  string
		giveUps int
		request infer.Request
		want    []string
	}{
		"not while callers give up": {giveUps: leastStreak, want: []string{"0s a", "1s c", "2s b"}},
		"while few do":              {giveUps: leastStreak - 1},
		"with preserve_ordering":    {config: "max_batch_size: 1 dynamic_batching { preserve_ordering: true }", giveUps: leastStreak},
		"for a sequence":            {giveUps: leastStreak, request: infer.Request{Sequence: infer.Sequence{ID: "s"}}},
		"for a model that waits":    {giveUps: leastStreak, request: infer.Request{Origin: &infer.Origin{Blocked: &infer.BlockedInstance{}}}},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, c.config, one(taking(time.Second)), func(g *rig) {
				old := c.request
				old.ID = "b"
				g.submit(infer.Request{ID: "a"}, old)
				for range c.giveUps {
					ctx, _ := hangingUp(900 * ms)
					g.submit(infer.Request{ID: "x", Context: ctx})
				}
				time.Sleep(990 * ms)
				synctest.Wait()
				g.submit(infer.Request{ID: "c"})
				if c.want == nil {
					c.want = []string{"0s a", "1s b", "2s c"}
				}
				g.wantBatches(c.want...)
			})
		})
	}
}
