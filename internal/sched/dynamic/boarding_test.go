package dynamic

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
)

// Only priority 1 has a timeout.
const boards = `max_batch_size: 4 dynamic_batching { priority_levels: 2 default_priority_level: 2
	priority_queue_policy { key: 1 value { default_timeout_microseconds: 1 } } }`

// duringYield has the requests arrive while the next one boards.
func (g *rig) duringYield(requests ...infer.Request) {
	g.boarding.yield = func() {
		arriving := requests
		requests = nil
		g.submit(arriving...)
	}
}

func blocking(id string) infer.Request { return infer.Request{ID: id, Blocking: true} }

func TestReadyRequestsBoardAQuickModelsBatch(t *testing.T) {
	withRig(t, boards, one(taking(0)), func(g *rig) {
		g.submit(blocking("a")) // shows that it is quick
		g.duringYield(blocking("c"), infer.Request{ID: "d"})
		g.submit(blocking("b"))
		g.wantBatches("0s a", "0s bcd")
	})
}

func TestFullBatchEndsTheBoarding(t *testing.T) {
	withRig(t, boards, one(taking(0)), func(g *rig) {
		g.submit(blocking("a"))
		g.duringYield(plain("cdefg")...)
		g.submit(blocking("b"))
		g.wantBatches("0s a", "0s bcde", "0s f", "0s g")
	})
}

func TestRequestWithATimeoutEndsTheBoarding(t *testing.T) {
	withRig(t, boards, one(taking(0)), func(g *rig) {
		g.submit(blocking("a"))
		g.boarding.yield = func() {
			g.submit(infer.Request{ID: "c", Priority: 1})
			time.Sleep(ms)
		}
		g.submit(blocking("b"))
		g.wantBatches("0s a", "0s cb")
	})
}

func TestCloseDuringABoardingAnswersEveryone(t *testing.T) {
	withRig(t, boards, one(taking(0)), func(g *rig) {
		g.submit(blocking("a"))
		g.boarding.yield = func() {
			g.submit(blocking("c"))
			g.Close()
		}
		g.submit(blocking("b"))
		g.wantResponses("0s a ok", "0s b unavailable", "0s c unavailable")
	})
}

func TestCallersWhoBoardAndCancelAreEachAnsweredOnce(t *testing.T) {
	const callers, calls = 16, 200
	withRig(t, boards, []executorFunc{taking(0), taking(0)}, func(g *rig) {
		var all sync.WaitGroup
		for caller := range callers {
			all.Go(func() {
				for call := range calls {
					ctx, cancel := context.WithCancel(context.Background())
					if (caller+call)%5 == 0 {
						go cancel()
					}
					answered := make(chan struct{})
					sink := infer.SinkFunc(func(infer.Response) { close(answered) })
					if g.Submit(&infer.Request{Context: ctx, Rows: 1, Blocking: true, Sink: sink}) == nil {
						<-answered
					}
					cancel()
				}
			})
		}
		all.Wait()
		synctest.Wait()
		if g.Pending() != 0 || g.boarding.open || len(g.idle) != 2 {
			g.t.Error("the scheduler is not back at rest")
		}
	})
}

func TestWhoDoesNotBoard(t *testing.T) {
	for name, c := range map[string]struct {
		config  string
		takes   time.Duration
		request infer.Request
	}{
		"a slow model":      {boards, ms, blocking("b")},
		"no batching":       {`max_batch_size: 4`, 0, blocking("b")},
		"a delay":           {`max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 1 }`, 0, blocking("b")},
		"a limited queue":   {`max_batch_size: 4 dynamic_batching { default_queue_policy { max_queue_size: 1 } }`, 0, blocking("b")},
		"a timeout":         {boards, 0, infer.Request{ID: "b", Blocking: true, Priority: 1}},
		"a full request":    {boards, 0, infer.Request{ID: "b", Blocking: true, Rows: 4}},
		"a stream's reader": {boards, 0, infer.Request{ID: "b"}},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, c.config, one(taking(c.takes)), func(g *rig) {
				if g.boarding.yield != nil {
					g.boarding.yield = func() { g.t.Error("it yielded") }
				}
				g.submit(blocking("a"))
				time.Sleep(time.Second)
				g.submit(c.request)
				time.Sleep(time.Second)
				g.mu.Lock()
				defer g.mu.Unlock()
				if len(g.responses) != 2 {
					g.t.Errorf("got the responses %q, want two", g.responses)
				}
			})
		})
	}
}

func TestBoardingRestsWhileCallersComeAlone(t *testing.T) {
	withRig(t, boards, one(taking(0)), func(g *rig) {
		var sent int
		var yields []int
		g.boarding.yield = func() {
			if yields = append(yields, sent); sent == 16 {
				g.submit(plain("x")...)
			}
		}
		for sent = range 19 {
			g.submit(blocking("a"))
		}
		if want := []int{1, 2, 4, 8, 16, 17, 18}; !slices.Equal(yields, want) {
			g.t.Errorf("yielded at the requests %v, want %v", yields, want)
		}
	})
}
