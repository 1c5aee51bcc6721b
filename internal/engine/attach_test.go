package engine

import (
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
	"neso/internal/lifecycle"
)

// startWithoutRepository leaves the fixture's models to be attached.
func (f *fixture) startWithoutRepository() {
	f.opts.Models.Mode, f.opts.Models.Repositories = lifecycle.Explicit, nil
	f.start()
}

func (f *fixture) attach(name, folder string) error {
	return f.Attach(name, filepath.Join(f.root, folder), "")
}

func TestADetachWaitsForAcceptedRequestsAndLeavesNothing(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("archive", `name: "exported"`, "one")
		f.startWithoutRepository()
		f.must(f.attach("m", "archive"))
		f.contains(f.Unload(f.t.Context(), "m", false), "unload it by the port that loaded it")
		late := f.askSlowly("m", time.Second)
		f.equal(f.events(), "open one")

		f.must(f.Detach("m"))
		f.equal(f.backend.take(), "close one")
		f.equal(<-late, "one")
		f.equal(f.index(), "")
		f.equal(infer.CodeOf(f.Detach("m")), infer.NotFound)
	})
}

func TestASecondAttachWaitsForTheFirst(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("archive", "", "slow one")
		f.startWithoutRepository()
		go func() { f.must(f.attach("m", "archive")) }()
		synctest.Wait()
		f.equal(len(f.Attachments()), 0)
		f.equal(infer.CodeOf(f.attach("m", "archive")), infer.AlreadyExists)
		f.equal(f.ask("m"), "slow one")
	})
}

func TestAFailedAttachTakesItsOtherModelsAlong(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("archive/front", "", "broken")
		f.model("archive/helper", "", "one")
		f.startWithoutRepository()
		f.contains(f.attach("m", "archive"), "has the models front, helper")
		f.contains(f.Attach("m", filepath.Join(f.root, "archive"), "front"), "failed to load 'm' version 1")
		f.equal(f.events(), "open one, open broken, close one")
		f.equal(f.index(), "")
		f.equal(f.Ready(), true)
	})
}

func TestAttachmentsComeAndGoAtOnce(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("archive", "", "one")
		f.startWithoutRepository()
		var callers sync.WaitGroup
		for _, name := range []string{"a", "a", "a", "b"} {
			callers.Go(func() {
				for range 20 {
					if err := f.attach(name, "archive"); err != nil && infer.CodeOf(err) != infer.AlreadyExists {
						t.Error(err)
					}
					if answer := f.ask(name); answer != "one" {
						f.contains(answer, "unknown model")
					}
					if err := f.Detach(name); err != nil && infer.CodeOf(err) != infer.NotFound {
						t.Error(err)
					}
				}
			})
		}
		callers.Wait()
		f.equal(f.index(), "")
	})
}

func TestAnAttachmentKeepsItsNameFromTheRepository(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "", "stored")
		f.model("archive", "", "attached")
		f.opts.Models.Mode = lifecycle.Explicit
		f.start()
		f.must(f.load("m"))
		f.equal(infer.CodeOf(f.attach("m", "archive")), infer.AlreadyExists)
		f.must(f.Unload(f.t.Context(), "m", false))

		f.must(f.attach("m", "archive"))
		f.equal(f.ask("m"), "attached")
		f.contains(f.load("m"), "unload it by the port that loaded it")
		f.equal(f.ask("m"), "attached")

		f.must(f.Detach("m"))
		f.must(f.load("m"))
		f.equal(f.ask("m"), "stored")
	})
}
