package engine

import (
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/lifecycle"
)

func TestACallThatWouldWaitForItselfIsRefused(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("self", "instance_group { count: 3 }", "calls self")
		f.model("deep", "instance_group { count: 100 }", "calls deep")
		f.model("ping", "", "calls pong")
		f.model("pong", "", "calls ping")
		f.start()

		began := time.Now()
		f.contains(f.ask("self"), "model 'self' cannot call 'self': all 3 of its instances wait")
		f.equal(time.Since(began), 3*time.Second)
		f.contains(f.ask("deep"), "was called from 65 models deep")

		// Neither request is recursive by itself at the time that they meet.
		first, second := f.askSlowly("ping", 0), f.askSlowly("pong", 0)
		f.contains(<-first, "cannot call")
		f.contains(<-second, "cannot call")
		f.equal(len(f.waits.blocked), 0)
	})
}

func TestCallsThatOnlyQueueAreNotRefused(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("outer", "instance_group { count: 4 }", "calls middle")
		f.model("middle", "", "calls inner")
		f.model("inner", "", "inner")
		f.start()
		var answers []chan string
		for range 10 {
			answers = append(answers, f.askSlowly("outer", time.Second))
		}
		for _, answer := range answers {
			f.equal(<-answer, "inner")
		}
	})
}

func TestANestedWakeDoesNotWaitForItsCallersMemory(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("outer", "", "calls inner 8")
		f.startOnDemand(10, "inner 8", "other 8")
		nested := f.askSlowly("outer", time.Minute)
		synctest.Wait()
		// These two are ahead in the line for room, and one is for the same model.
		other := f.askSlowly("other", 0)
		synctest.Wait()
		direct := f.askSlowly("inner", 0)

		f.equal(<-nested, "inner 8")
		f.equal(<-other, "other 8")
		f.equal(<-direct, "inner 8")
		time.Sleep(2 * time.Second)
		f.backend.mu.Lock()
		defer f.backend.mu.Unlock()
		f.equal(f.backend.open, int64(8<<20))
	})
}

func TestAModelMayLoadOthersAsItLoadsButNotInACircle(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("a", "", "loads b")
		f.model("b", "", "loads c")
		f.model("c", "", "c")
		f.model("x", "", "loads y")
		f.model("y", "", "loads x")
		f.opts.Models.Mode, f.opts.Models.LoadThreads = lifecycle.Explicit, 1
		f.start()

		f.must(f.load("a"))
		f.equal(f.ask("c"), "c")
		f.contains(f.load("x"), "model 'y' cannot use 'x' in order to load")
	})
}

func TestAcceptedWorkMayStillCallOtherModelsInADrain(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("outer", "", "calls inner")
		f.startOnDemand(0, "inner")
		answer := f.askSlowly("outer", 0)
		synctest.Wait()
		f.must(f.Close(f.t.Context()))
		f.equal(<-answer, "inner")
	})
}
