package engine

import (
	"crypto/md5"
	"fmt"
	"testing"
	"time"

	"neso/internal/infer"
	"neso/internal/lifecycle"
	"neso/internal/sched/limiter"
)

func needing(count int) string {
	return fmt.Sprintf(`instance_group { count: 1 rate_limiter { resources { name: "r" count: %d } } }`, count)
}

func TestCallsUnderTheRateLimiterEnd(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("outer", needing(1), "calls middle")
		f.model("middle", "", "calls inner")
		f.model("inner", needing(1), "inner")
		f.opts.Models.Limiter = limiter.New(nil)
		f.startOnDemand(0)
		var answers []chan string
		for _, model := range []string{"outer", "middle", "inner", "outer", "inner", "middle"} {
			answers = append(answers, f.askSlowly(model, time.Second))
		}
		for _, answer := range answers {
			f.equal(<-answer, "inner")
		}
	})
}

func TestDemandsEndWithTheirModel(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("greedy", needing(3), "greedy")
		f.model("local", needing(2), "local")
		f.model("global", `instance_group { rate_limiter { resources { name: "r" count: 1 global: true } } }`, "global")
		f.opts.Models.Mode, f.opts.Models.Limiter = lifecycle.Explicit, limiter.New([]limiter.Supply{{Name: "r", Count: 2}})
		f.start()
		f.contains(f.load("greedy"), "failed to load 'greedy' version 1: an instance needs 3 of the resource 'r'")
		f.must(f.load("local"))
		f.contains(f.load("global"), "both global and per device")
		f.must(f.Unload(f.t.Context(), "local", false))
		f.events()
		f.must(f.load("global"))
		f.equal(f.ask("global"), "global")
	})
}

type countingLender struct{ loans, returns chan struct{} }

func (l countingLender) Lend() func() {
	l.loans <- struct{}{}
	return func() { l.returns <- struct{}{} }
}

func TestOnlyAStalledStreamLends(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		lender := countingLender{make(chan struct{}, 2), make(chan struct{}, 2)}
		var loan streamLoan
		for want, wait := range []time.Duration{time.Millisecond, time.Second, 0} {
			delivered := loan.during(&infer.Batch{Lender: lender})
			time.Sleep(wait)
			f.equal(len(lender.loans), want)
			f.equal(len(lender.returns), max(want-1, 0))
			delivered()
			f.equal(len(lender.returns), want)
		}
	})
}

func checksumOf(script string) string {
	return fmt.Sprintf(`model_repository_agents { agents { name: "checksum" parameters { key: "MD5:1/script" value: "%x" } } }`, md5.Sum([]byte(script)))
}

func TestChecksumsGuardReloadsAndWakes(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", checksumOf("good"), "good")
		f.startOnDemand(0)
		f.equal(f.ask("m"), "good")

		f.write("m/1/script", "damaged")
		f.contains(f.load("m"), "Mismatched MD5 hash for file '1/script'")
		f.equal(f.ask("m"), "good")
		f.must(f.Unload(f.t.Context(), "m", false))
		f.contains(f.ask("m"), "Mismatched MD5 hash for file '1/script'")
		f.equal(f.events(), "open good, close good")

		f.model("m", checksumOf("better"), "better")
		f.equal(f.ask("m"), "better")
	})
}
