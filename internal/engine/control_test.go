package engine

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/lifecycle"
)

func (f *fixture) startExplicit(models ...string) {
	f.opts.Models.Mode, f.opts.Models.StartWith = lifecycle.Explicit, models
	f.start()
	f.events()
}

func TestANewVersionLoadsBesideTheOldWhichThenDrains(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "", "one")
		f.startExplicit("m")
		f.write("m/2/script", "slow two")
		loaded := make(chan error)
		go func() { loaded <- f.load("m") }()

		f.equal(f.index(), "m 1 READY; m 2 LOADING")
		f.equal(f.Ready(), true)
		f.equal(f.ask("m"), "one")
		late := f.askSlowly("m", time.Hour)
		f.must(<-loaded)

		f.equal(f.ask("m"), "slow two")
		f.equal(f.index(), "m 1 UNLOADING; m 2 READY")
		f.equal(f.events(), "open slow two")
		f.equal(<-late, "one")
		f.equal(f.events(), "close one")
		f.equal(f.index(), "m 1 UNAVAILABLE unloaded; m 2 READY")
	})
}

func TestAFailedReloadChangesNothing(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "version_policy { all {} }", "one")
		f.startExplicit("m")
		f.write("m/2/script", "two")
		f.write("m/3/script", "broken")
		for range 2 {
			err := f.load("m")
			f.contains(err, "failed to load 'm' version 3: the script is broken")
			f.equal(infer.CodeOf(err), infer.InvalidArgument)
			f.equal(f.events(), "open two, open broken, close two")
		}
		f.equal(f.ask("m"), "one")
		f.equal(f.Ready(), true)
		f.equal(f.index(), "m 1 READY; m 3 UNAVAILABLE the script is broken")

		f.write("m/3/script", "three")
		f.must(f.load("m"))
		f.equal(f.index(), "m 1 READY; m 2 READY; m 3 READY")
	})
}

func TestAReloadOpensOnlyWhatChanged(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "", "one", "two")
		f.startExplicit("m")
		for _, step := range []struct{ path, text, want string }{
			{"m/2/__pycache__/x.pyc", "", ""},
			{"m/config.pbtxt", fakeConfig + "# a comment", ""},
			{"m/config.pbtxt", fakeConfig + "version_policy { all {} }", "open one"},
			{"m/config.pbtxt", fakeConfig + "version_policy { all {} } instance_group { count: 3 }", ""},
			{"m/1/script", "uno!", "open uno!, close one"},
			{"m/config.pbtxt", fakeConfig, "close uno!"},
			{"m/labels.txt", "cat", "open two, close two"},
			{"m/config.pbtxt", fakeConfig + "dynamic_batching {}", "open two, close two"},
		} {
			f.write(step.path, step.text)
			f.must(f.load("m"))
			if got := f.events(); got != step.want {
				f.t.Errorf("after writing %s: got %q, want %q", step.path, got, step.want)
			}
			f.equal(f.ask("m"), "two")
		}
	})
}

func TestFilesThatChangeDuringALoadAreNotServed(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "", "slow")
		f.startExplicit()
		time.AfterFunc(time.Second, func() { f.write("m/1/script", "slow and whole") })
		f.contains(f.load("m"), "its files changed while it was loading")
		f.equal(f.events(), "open slow, close slow")
	})
}

func TestUnloadReturnsBeforeTheDrainEnds(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "", "one")
		f.startExplicit("m")
		late := f.askSlowly("m", time.Hour)
		synctest.Wait()
		f.must(f.Unload(f.t.Context(), "m", false))
		f.must(f.Unload(f.t.Context(), "unknown", false))

		f.equal(f.index(), "m 1 UNLOADING")
		f.contains(f.ask("m"), "has no available versions")
		f.equal(<-late, "one")
		f.equal(f.index(), "m 1 UNAVAILABLE unloaded")
		f.equal(f.Ready(), true)
	})
}

func TestRollbackHoldsUntilTheNextLoad(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "", "one", "two", "three")
		f.startExplicit("m")
		for _, want := range []string{"two", "one"} {
			_, err := f.Rollback(f.t.Context(), "m", infer.Latest)
			f.must(err)
			f.equal(f.ask("m"), want)
		}
		f.contains(f.index(), "m 1 READY rolled back")
		_, err := f.Rollback(f.t.Context(), "m", infer.Latest)
		f.contains(err, "no version below 1")
		_, err = f.Rollback(f.t.Context(), "m", 9)
		f.contains(err, "has no version 9; its folder has [1 2 3]")

		f.must(f.load("m"))
		f.equal(f.ask("m"), "three")
	})
}

func TestAnUnfitModelIsOpenedAgainWhileRequestsWait(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "", "slow")
		f.start()
		f.events()
		f.write("m/2/script", "not asked for in this mode")
		began := time.Now()
		f.backend.last.spec.Unfit()
		synctest.Wait()

		f.equal(f.Ready(), true)
		f.equal(f.ask("m"), "slow")
		f.equal(time.Since(began), time.Minute)

		f.must(os.Remove(filepath.Join(f.root, "m/1/script")))
		f.backend.last.spec.Unfit()
		f.contains(f.index(), "no such file")
		f.contains(f.ask("m"), "has no available versions")
		f.equal(f.Ready(), false)
	})
}

func TestNamespacesLoadBothAndRefuseToChoose(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "", "first")
		f.root = f.t.TempDir()
		f.model("m", "", "second")
		f.opts.Models.Repositories, f.opts.Models.Namespacing = append(f.opts.Models.Repositories, f.root), true
		f.start()
		f.equal(f.index(), "m 1 READY; m 1 READY")
		_, err := f.Infer(f.request("m", infer.Latest, 0))
		f.equal(infer.CodeOf(err), infer.InvalidArgument)
	})
}

func (f *fixture) push(model, script string) error {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	f.must(writer.AddFS(fstest.MapFS{"version/script": {Data: []byte(script)}, "model/config.pbtxt": {Data: []byte(fakeConfig)}}))
	f.must(writer.Close())
	_, err := f.Push(f.t.Context(), model, infer.Latest, &archive)
	return err
}

func TestAFailedPushLeavesAllAsItWas(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "", "broken")
		f.startExplicit("m")
		before := f.index()
		f.contains(f.push("m", "broken too"), "the script is broken")
		f.equal(f.index(), before)
		f.equal(f.Ready(), false)

		time.AfterFunc(time.Second, func() {
			f.write("new/NOTES", "someone else's")
			f.write("new/1/script", "slow, and changed")
		})
		f.contains(f.push("new", "slow"), "its files changed")
		left, err := filepath.Glob(filepath.Join(f.root, "new/*"))
		f.must(err)
		f.equal(fmt.Sprint(left), fmt.Sprint([]string{filepath.Join(f.root, "new/NOTES")}))
	})
}

func TestAPushKeepsAConfigOverride(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "", "one")
		f.startExplicit("m")
		cfg, err := f.ModelConfig("m", 1)
		f.must(err)
		override := strings.Replace(string(config.AppendJSON(nil, cfg)), `"max_batch_size":4`, `"max_batch_size":64`, 1)
		f.must(f.Load(f.t.Context(), "m", infer.Override{Config: override}))
		f.must(f.push("m", "two"))
		cfg, err = f.ModelConfig("m", 2)
		f.must(err)
		f.equal(cfg.GetMaxBatchSize(), int32(64))
	})
}
