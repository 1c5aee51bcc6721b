package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
	"neso/internal/lifecycle"
)

const pin = `parameters { key: "neso.pin" value { string_value: "true" } }`

// startOnDemand writes a model for each script, named by its first word.
func (f *fixture) startOnDemand(budgetMiB int64, scripts ...string) {
	for _, script := range scripts {
		f.model(strings.Fields(script)[0], "", script)
	}
	f.opts.Models.Mode, f.opts.Models.MemoryBudget = lifecycle.OnDemand, budgetMiB<<20
	f.start()
}

func TestModelsAreListedAsleepAndWakeOnce(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.startOnDemand(10, "slow 1", "b 1")
		ready, err := f.ModelReady("slow", 1)
		f.must(err)
		f.equal(ready, true)
		_, err = f.Statistics("", infer.Latest)
		f.must(err)
		f.equal(f.index(), "b 1 READY asleep; slow 1 READY asleep")
		f.equal(f.events(), "")

		impatient := f.request("slow", infer.Latest, 0)
		var cancel context.CancelFunc
		impatient.Context, cancel = context.WithTimeout(f.t.Context(), time.Second)
		defer cancel()
		f.contains(f.answer(impatient), "gave up while it was waking")
		var answers []chan string
		for range 20 {
			answers = append(answers, f.askSlowly("slow", 0))
		}
		for _, answer := range answers {
			f.equal(<-answer, "slow 1")
		}
		f.equal(f.events(), "open slow 1")
	})
}

func TestTheLeastRecentlyUsedIdleModelMakesRoom(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.startOnDemand(10, "a 3", "b 3", "c 3", "d 3", "e 7")
		busy := f.askSlowly("a", time.Hour)
		for _, name := range []string{"b", "c", "b"} {
			time.Sleep(time.Second)
			f.ask(name)
		}
		f.events()

		f.ask("d")
		f.equal(f.events(), "close c 3, open d 3")
		time.Sleep(time.Second)
		f.ask("d")
		f.ask("e")
		f.equal(f.events(), "close b 3, close d 3, open e 7")
		f.equal(<-busy, "a 3")
	})
}

func TestAModelWaitsForTheOnlyRoomToBeFree(t *testing.T) {
	for _, pause := range []time.Duration{time.Second, time.Minute} {
		onFakeTime(t, func(f *fixture) {
			f.startOnDemand(10, "a 8", "b 8")
			began := time.Now()
			first := f.askSlowly("a", pause)
			f.equal(f.events(), "open a 8")
			second := f.askSlowly("b", 0)

			time.Sleep(pause - time.Millisecond)
			f.equal(f.events(), "")
			f.equal(<-first, "a 8")
			f.equal(<-second, "b 8")
			f.equal(time.Since(began).Truncate(10*time.Millisecond), pause)
			f.equal(f.events(), "close a 8, open b 8")
		})
	}
}

func TestSteadyTrafficDoesNotShutAnotherModelOut(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.startOnDemand(10, "a 8", "b 8")
		var callers sync.WaitGroup
		callers.Go(func() {
			for range 100 {
				callers.Go(func() { f.equal(<-f.askSlowly("a", time.Second), "a 8") })
				time.Sleep(100 * time.Millisecond)
			}
		})
		time.Sleep(time.Second)
		began := time.Now()
		f.equal(f.ask("b"), "b 8")
		if waited := time.Since(began); waited < 2*time.Second || waited > 3100*time.Millisecond {
			f.t.Errorf("b waited %v, want 2 s of patience and then a's last requests", waited)
		}
		callers.Wait()
		f.equal(f.events(), "open a 8, close a 8, open b 8, close b 8, open a 8")
	})
}

func TestAModelThatCannotFitSaysSoAndEvictsNothing(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("pinned", pin, "pinned 6")
		f.startOnDemand(10, "small 2", "medium 5", "large 11")
		f.ask("small")
		f.equal(f.events(), "open pinned 6, open small 2")

		f.contains(f.ask("large"), "failed to load 'large': it needs 11.0 MiB, and the memory budget is 10.0 MiB; raise --model-memory-budget")
		f.contains(f.ask("medium"), "pinned models hold 6.0 MiB")
		f.equal(f.events(), "")
		f.contains(f.index(), "large UNAVAILABLE it needs 11.0 MiB")
		ready, _ := f.ModelReady("large", infer.Latest)
		f.equal(ready, false)
		f.equal(f.Ready(), true)
	})
}

func TestIdleModelsSleepAndKeepTheirStatistics(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.opts.Models.IdleTimeout, f.opts.Models.Pinned = time.Minute, []string{"p"}
		f.startOnDemand(0, "a 1", "p 1")
		f.equal(<-f.askSlowly("a", time.Hour), "a 1")
		time.Sleep(59 * time.Second)
		f.equal(f.events(), "open p 1, open a 1")
		time.Sleep(2 * time.Second)
		f.equal(f.events(), "close a 1")

		_, err := f.ModelMetadata("a", infer.Latest)
		f.must(err)
		f.equal(f.events(), "")
		f.ask("a")
		stats, err := f.Statistics("a", 1)
		f.must(err)
		f.equal(stats.GetModelStats()[0].GetInferenceCount(), uint64(2))
	})
}

func TestUnloadReturnsOnceTheModelSleeps(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.startOnDemand(10, "a 1")
		answer := f.askSlowly("a", time.Minute)
		f.events()
		f.must(f.Unload(f.t.Context(), "a", false))
		f.equal(f.backend.take(), "close a 1")
		f.equal(<-answer, "a 1")
		f.equal(f.index(), "a 1 READY asleep")
		f.equal(f.ask("a"), "a 1")
	})
}

func TestAWakeReadsTheFolderAndFallsBackOnTheOldVersion(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.startOnDemand(10)
		sleepAndAsk := func() string {
			f.must(f.Unload(f.t.Context(), "m", false))
			return f.ask("m")
		}
		f.model("m", "", "broken")
		for range 3 {
			f.contains(f.ask("m"), "failed to load 'm' version 1: the script is broken")
		}
		f.equal(f.events(), "open broken")

		f.write("m/1/script", "one")
		f.equal(f.ask("m"), "one")
		f.write("m/2/script", "broken too")
		f.equal(sleepAndAsk(), "one")
		f.contains(f.index(), "version 2: the script is broken; m 1 READY")
		f.write("m/2/script", "two")
		f.equal(sleepAndAsk(), "two")

		_, err := f.Rollback(f.t.Context(), "m", infer.Latest)
		f.must(err)
		f.equal(sleepAndAsk(), "one")
		f.write("m/3/script", "three")
		f.equal(sleepAndAsk(), "three")
	})
}

func TestANewVersionTooLargeToLoadBesideTheOldTakesItsPlace(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.startOnDemand(10, "m 8")
		f.ask("m")
		f.write("m/2/script", "slow 9")
		loaded := make(chan error)
		go func() { loaded <- f.load("m") }()
		f.equal(f.events(), "open m 8, close m 8, open slow 9")
		f.equal(f.ask("m"), "slow 9")
		f.must(<-loaded)
	})
}

func TestCloseAnswersRequestsThatWaitForAWake(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.startOnDemand(10, "slow 1")
		answer := f.askSlowly("slow", time.Second)
		synctest.Wait()
		f.must(f.Close(f.t.Context()))
		f.equal(<-answer, "slow 1")
		f.equal(f.events(), "open slow 1, close slow 1")
	})
}

func TestAnyMixOfCallsKeepsTheBudgetAndAnswersEveryRequest(t *testing.T) {
	for seed := range uint64(10) {
		onFakeTime(t, func(f *fixture) {
			var scripts []string
			for i := range 8 {
				scripts = append(scripts, fmt.Sprintf("m%d %d", i, 1+i))
				f.write(fmt.Sprintf("m%d/2/script", i), scripts[i])
			}
			f.opts.Models.LoadThreads, f.opts.Models.IdleTimeout = 3, 100*time.Millisecond
			f.opts.Models.Log = slog.New(slog.DiscardHandler)
			f.startOnDemand(12, scripts...)

			var callers sync.WaitGroup
			for caller := range uint64(8) {
				callers.Go(func() { f.callAtRandom(rand.New(rand.NewPCG(seed, caller)), scripts) })
			}
			callers.Wait()
			f.must(f.Close(f.t.Context()))
			if f.backend.peak > 12<<20 || f.backend.open != 0 {
				f.t.Errorf("seed %d: %d MiB at the peak, and %d left open", seed, f.backend.peak>>20, f.backend.open>>20)
			}
		})
	}
}

func (f *fixture) callAtRandom(random *rand.Rand, scripts []string) {
	for range 40 {
		script := scripts[random.IntN(len(scripts))]
		name := strings.Fields(script)[0]
		var err error
		switch random.IntN(10) {
		case 0:
			err = f.Unload(f.t.Context(), name, false)
		case 1:
			err = f.load(name)
		case 2:
			_, err = f.Rollback(f.t.Context(), name, 1)
		default:
			f.equal(f.answer(f.request(name, infer.Latest, time.Duration(random.IntN(20))*time.Millisecond)), script)
		}
		if err != nil {
			f.t.Error(err)
		}
	}
}

func TestAWakeThatFitsDoesNotWaitBehindOneThatDoesNot(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.startOnDemand(10, "a 8", "b 8", "c 1", "d 2")
		first := f.askSlowly("a", time.Minute)
		f.events()
		second := f.askSlowly("b", 0)
		for _, script := range []string{"c 1", "d 2", "c 1"} {
			time.Sleep(1500 * time.Millisecond)
			began := time.Now()
			f.equal(f.ask(script[:1]), script)
			f.equal(time.Since(began), time.Duration(0))
		}
		f.equal(<-first+<-second, "a 8b 8")
	})
}

func TestAPinnedModelThatHasGrownIsOpenedAfresh(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("pinned", pin, "pinned 1")
		f.startOnDemand(10, "other 5")
		f.events()
		f.backend.last.working.Store(100 << 20)
		f.equal(f.ask("other"), "other 5")
		f.contains(f.events(), "open pinned 1")
		f.equal(f.index(), "other 1 READY; pinned 1 READY")
	})
}

func TestAVersionThatIsStillBeingWrittenDoesNotWake(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.startOnDemand(10, "m 1")
		f.ask("m")
		f.write("m/2/script", "half")
		file, err := os.OpenFile(filepath.Join(f.root, "m/2/script"), os.O_WRONLY, 0)
		f.must(err)
		f.must(f.Unload(f.t.Context(), "m", false))
		f.equal(f.ask("m"), "m 1")

		_, err = file.WriteString("whole")
		f.must(errors.Join(err, file.Close(), f.Unload(f.t.Context(), "m", false)))
		f.equal(f.ask("m"), "whole")
	})
}

func TestTheListingOfSleepingModelsFollowsTheirFolders(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("mended", "", "broken")
		f.startOnDemand(10, "gone", "newer")
		f.ask("mended")
		f.write("mended/1/script", "fine")
		f.write("newer/2/script", "two")
		f.must(os.RemoveAll(filepath.Join(f.root, "gone")))

		ready, err := f.ModelReady("mended", infer.Latest)
		f.must(err)
		f.equal(ready, true)
		f.index()
		f.equal(f.index(), "gone 1 UNAVAILABLE unloaded; mended 1 READY asleep; newer 1 UNAVAILABLE unloaded; newer 2 READY asleep")
	})
}

func TestARollbackOutlastsAnOutageButNotAMendedVersion(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "", "one", "two")
		f.startOnDemand(10)
		sleepAndAsk := func() string {
			f.must(f.Unload(f.t.Context(), "m", false))
			return f.ask("m")
		}
		f.write("m/2/script", "broken")
		f.contains(f.ask("m"), "broken")
		_, err := f.Rollback(f.t.Context(), "m", 1)
		f.must(err)
		f.equal(sleepAndAsk(), "one")

		away := filepath.Join(f.t.TempDir(), "m")
		f.must(os.Rename(filepath.Join(f.root, "m"), away))
		f.contains(sleepAndAsk(), "no such model")
		f.must(os.Rename(away, filepath.Join(f.root, "m")))
		f.equal(f.ask("m"), "one")
		f.contains(f.index(), "m 1 READY rolled back")

		f.write("m/2/script", "two, mended")
		f.equal(sleepAndAsk(), "two, mended")
	})
}

func TestAModelWithALiveSequenceGoesOnTakingNewOnes(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("a", "sequence_batching { max_sequence_idle_microseconds: 60000000 oldest { max_candidate_sequences: 4 } }", "a 8")
		f.startOnDemand(10, "b 8")
		step := func(sequence infer.Sequence) {
			r := f.request("a", infer.Latest, 0)
			r.Sequence = sequence
			began := time.Now()
			f.equal(f.answer(r), "a 8")
			f.equal(time.Since(began), time.Duration(0))
		}
		step(infer.Sequence{ID: "one", Start: true})
		other := f.askSlowly("b", 0)
		time.Sleep(3 * time.Second)
		step(infer.Sequence{ID: "two", Start: true, End: true})
		step(infer.Sequence{ID: "one", End: true})
		f.equal(<-other, "b 8")
	})
}
