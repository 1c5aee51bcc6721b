package engine

import (
	"testing"
	"time"
)

func TestAnOutdoneModelIsReplacedInALullAndNoRequestWaits(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "", "slow")
		f.start()
		f.events()
		busy := f.askSlowly("m", 10*time.Second)
		f.backend.last.spec.Outdone()
		f.equal(<-busy, "slow")
		f.equal(f.events(), "")

		time.Sleep(2 * time.Second) // into its load, which takes a minute
		began := time.Now()
		f.equal(f.ask("m"), "slow")
		f.equal(time.Since(began), time.Duration(0))
		time.Sleep(time.Minute)
		f.equal(f.events(), "open slow, close slow")
		f.equal(f.ask("m"), "slow")
	})
}

func TestAnOutdoneModelWithNoLullIsReplacedAllTheSame(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "", "a")
		f.start()
		f.events()
		busy := f.askSlowly("m", time.Hour)
		f.backend.last.spec.Outdone()
		time.Sleep(2 * time.Minute)
		f.equal(f.events(), "open a")
		f.equal(<-busy, "a")
		f.equal(f.events(), "close a")
	})
}

func TestAnOutdoneModelDoesNotTakeUpOtherFiles(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "", "a")
		f.start()
		f.write("m/1/script", "not asked for in this mode")
		f.backend.last.spec.Outdone()
		time.Sleep(time.Hour)
		f.equal(f.ask("m"), "a")
	})
}

func TestAnOutdoneModelKeepsWithinTheBudget(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.startOnDemand(8, "a 5")
		f.ask("a")
		f.backend.last.spec.Outdone()
		time.Sleep(2 * time.Second)
		f.equal(f.events(), "open a 5, close a 5, open a 5")
	})
}
