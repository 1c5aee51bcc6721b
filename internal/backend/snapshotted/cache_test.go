package snapshotted

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"neso/internal/backend"
	"neso/internal/pb"
	"neso/internal/snapshot"
)

func TestOneChildBuildsTheQueueOnceLoadsPause(t *testing.T) {
	r := newRig(t)
	r.loading.Add(1)
	var specs []backend.Spec
	for i := range 5 {
		specs = append(specs, r.model(fmt.Sprint("m", i), 100))
		r.wake(specs[i], fromSource)
		r.wake(specs[i], fromSource)
	}
	if ids := builders(specs[0]); ids != nil {
		t.Errorf("%v began while a model was loading", ids)
	}
	r.loading.Add(-1)
	r.settle()
	r.wantMetric("misses", 10)
	r.wantMetric(resultBuilt, 5)

	child := builders(specs[0])[0]
	if child == os.Getpid() || alive(child) {
		t.Errorf("process %d built it, and is still there", child)
	}
	r = r.restart()
	for _, spec := range specs {
		r.wake(spec, fromSnapshot)
		if ids := builders(spec); len(ids) != 1 || ids[0] != child {
			t.Errorf("%s was built by %v, want %d", spec.Name, ids, child)
		}
	}
	r.wantMetric("hits", 5)
}

func TestAnOpenModelHoldsItsEntry(t *testing.T) {
	r := newRig(t)
	spec := r.model("m", 100)
	r.wake(spec, fromSource)
	r.settle()
	m := must(r.open(spec))
	for _, want := range []int{0, 1} {
		if pruned := must(r.store.Prune(t.Context(), func(snapshot.Info) bool { return true })); len(pruned.Removed) != want {
			t.Errorf("pruned %+v, want %d", pruned, want)
		}
		if want == 0 {
			_ = m.Close()
		}
	}
}

func TestAModelThatCannotHaveOneIsNotTriedAgain(t *testing.T) {
	for name, c := range map[string]struct {
		reason string
		builds int
	}{
		"no-recipe":   {"it has no recipe", 0},
		"unsupported": {"it draws lots", 1},
		"crashing":    {"a native fault", 1},
		"too-large":   {"raise --snapshot-max-size", 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			spec, other := r.model(name, 100), r.model("other", 10)
			if name == "too-large" {
				r.opts.Store.MaxSize = 50
			}
			for range 2 {
				r = r.restart()
				for range 2 {
					r.wake(spec, fromSource)
					r.wantBuilds(spec, c.builds)
				}
				r.wantLogged(c.reason, 1)
			}
			r.wake(other, fromSource)
			r.settle()
			r.wake(other, fromSnapshot)
		})
	}
}

func TestAHangCostsOnlyItsBuild(t *testing.T) {
	r := newRig(t)
	r.pace.patience = time.Millisecond
	hanging, other := r.model("hanging", 100), r.model("other", 100)
	r.wake(hanging, fromSource)
	r.settle()
	r.wantLogged("did not finish", 1)
	r.pace.patience = time.Minute
	r.wake(hanging, fromSource)
	r.wake(other, fromSource)
	r.settle()
	r.wake(other, fromSnapshot)
	r.wantMetric(resultFailed, 1)
}

func TestOptingOutLeavesTheStoreAlone(t *testing.T) {
	r := newRig(t)
	spec := r.model("m", 100)
	r.wake(optedOut(spec), fromSource)
	r.wantBuilds(spec, 0)
	r.wantMetric("misses", 0)
	r.wake(spec, fromSource)
	r.settle()
	r.wake(optedOut(spec), fromSource)
}

func TestOnlyTheSnapshotsOwnFaultSetsItAside(t *testing.T) {
	r := newRig(t)
	good, unopenable := r.model("good", 100), r.model("unopenable", 100)
	r.wake(good, fromSource)
	r.wake(unopenable, fromSource)
	r.settle()

	misconfigured := good
	misconfigured.Config = &pb.ModelConfig{MaxBatchSize: -1}
	if _, err := r.open(misconfigured); err == nil {
		t.Error("a bad config loaded")
	}
	r.wake(good, fromSnapshot)
	r.wantMetric("damaged", 0)

	for range 3 {
		r.wake(unopenable, fromSource)
		r.wantBuilds(unopenable, 2)
	}
	r.wantMetric("damaged", 2)
}

func TestAKilledWorkerIsNotHeldAgainstItsSnapshot(t *testing.T) {
	r := newRig(t)
	spec := r.model("interrupted", 100)
	for range 2 {
		r.wake(spec, fromSource)
		r.wantBuilds(spec, 1)
	}
	r.wantMetric("damaged", 0)
}

func TestDamageDuringAnOpenIsNotServed(t *testing.T) {
	r := newRig(t)
	spec := r.model("spoilt", 100)
	for builds := 1; builds <= 2; builds++ {
		r.wake(spec, fromSource)
		r.wantBuilds(spec, builds)
	}
	r.wantMetric("damaged", 1)
}

// damagedLargeModel has a snapshot in which only a full read finds anything wrong.
func damagedLargeModel(r *rig) backend.Spec {
	spec := r.model("large", 9<<20)
	r.wake(spec, fromSource)
	r.settle()
	path := filepath.Join(must(r.store.List())[0].Path, "files", "weights")
	content := must(os.ReadFile(path))
	content[len(content)/2] ^= 1
	if err := errors.Join(os.Chmod(path, 0o600), os.WriteFile(path, content, 0)); err != nil {
		r.Fatal(err)
	}
	return spec
}

func TestDamageFoundLaterReachesEveryUser(t *testing.T) {
	r := newRig(t)
	spec := damagedLargeModel(r)
	r.loading.Add(1) // holds the check back
	first, second := must(r.open(spec)), must(r.open(r.model("large", 9<<20)))
	defer first.Close()
	defer second.Close()
	r.loading.Add(-1)
	r.wantBuilds(spec, 2)
	if n := r.unfit.Load(); n != 2 {
		t.Errorf("%d models were called unfit, want 2", n)
	}
	r.wantMetric("damaged", 1)
	r.wake(spec, fromSnapshot)
}

func TestAModelThatSleepsAgainIsStillVerified(t *testing.T) {
	r := newRig(t)
	spec := damagedLargeModel(r)
	r.loading.Add(1)
	_ = must(r.open(spec)).Close()
	r.loading.Add(-1)
	r.wantBuilds(spec, 2)
	r.wake(spec, fromSnapshot)
}

func TestVerifyBeforeNeverOpensDamage(t *testing.T) {
	r := newRig(t)
	spec := damagedLargeModel(r)
	r.opts.VerifyBefore = true
	r.wake(spec, fromSource)
	r.wantBuilds(spec, 2)
	r.wake(spec, fromSnapshot)
	r.wantMetric("damaged", 1)
}

func TestABadStoreWarnsOnce(t *testing.T) {
	for warning, spoil := range map[string]func(dir string) error{
		"cannot save snapshots": func(dir string) error { return os.WriteFile(dir, nil, 0o600) },
		"cannot use snapshots":  func(dir string) error { return errors.Join(os.Mkdir(dir, 0o700), os.Chmod(dir, 0o777)) },
	} {
		t.Run(warning, func(t *testing.T) {
			r := newRig(t)
			if err := spoil(r.opts.Store.Dir); err != nil {
				t.Fatal(err)
			}
			for _, name := range []string{"a", "b"} {
				spec := r.model(name, 100)
				r.wake(spec, fromSource)
				r.wantBuilds(spec, 0)
			}
			r.wantLogged("level=WARN", 1)
			r.wantLogged(warning, 1)
		})
	}
}

func TestABakerKeepsWhatItBuilt(t *testing.T) {
	r := newRig(t)
	r.opts.Store.MaxSize = 150
	r = r.restart()
	baker, first := r.NewBaker(), r.model("first", 100)
	defer baker.Close()
	for _, fresh := range []bool{true, false} {
		if built := must(baker.Bake(t.Context(), r.backend, first)); built != (Built{fresh, 105}) {
			t.Errorf("got %+v", built)
		}
	}
	if _, err := baker.Bake(t.Context(), r.backend, r.model("second", 100)); !errors.Is(err, snapshot.ErrUnwritable) {
		t.Errorf("got %v, want a full store", err)
	}
	r.wake(first, fromSnapshot)
}

func TestABuildNeedsSpareMemory(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		spare int64
	}{
		"machine": {map[string]string{"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "max\n"}, 9 << 10},
		"v2 parent": {map[string]string{
			"proc/self/cgroup": "0::/pod/box\n", "sys/fs/cgroup/pod/box/memory.max": "max\n",
			"sys/fs/cgroup/pod/memory.max": "1000\n", "sys/fs/cgroup/pod/memory.stat": "anon_thp 1\nanon 400\nfile 500\n",
		}, 600},
		"v1": {map[string]string{
			"proc/self/cgroup":                           "3:cpu:/x\n2:memory:/docker/x\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n", "sys/fs/cgroup/memory/memory.stat": "total_rss 100\n",
		}, 900},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal: 20 kB\nMemAvailable:    9 kB\n")}}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		most := int64(float64(c.spare) / buildMemory)
		fits, over := checkMemory(root, most), checkMemory(root, most+2)
		if fits != nil || over == nil || !strings.Contains(over.Error(), "neso snapshot build") {
			t.Errorf("%s: got %v and %v", name, fits, over)
		}
	}
}
