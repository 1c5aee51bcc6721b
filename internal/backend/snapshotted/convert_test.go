package snapshotted

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"neso/internal/backend"
	"neso/internal/config"
)

// A converter is a copier that runs only a model named "mapped" from its own file.
type converter struct{ copier }

type mappedFile struct{ openFile }

func (mappedFile) Describe() config.Description { return config.Description{MapsSource: true} }

func (converter) Open(_ context.Context, spec backend.Spec) (backend.Model, error) {
	if spec.Name == "mapped" {
		return mappedFile{}, nil
	}
	return nil, backend.ErrNeedsSnapshot
}

func (converter) OpenConverted(_ context.Context, spec backend.Spec) (backend.Model, error) {
	return open(spec, spec.VersionDir)
}

func (r *rig) converting() *rig {
	r.backend = r.Wrap("converter", converter{})
	return r
}

func TestALoadWaitsForOneConversion(t *testing.T) {
	r := newRig(t).converting()
	spec := r.model("m", 100)
	r.wake(spec, fromSnapshot)
	r.wantLogged("the load waits", 1)
	r.wantMetric(resultBuilt, 1)
	r.restart().converting().wake(spec, fromSnapshot)
	r.wantBuilds(spec, 1)
}

func TestAFailedConversionSaysWhyEachTime(t *testing.T) {
	r := newRig(t).converting()
	for name, want := range map[string]string{"unsupported": "it draws lots", "crashing": "a native fault", "unopenable": "it will not open"} {
		spec := r.model(name, 100)
		for range 2 {
			if _, err := r.open(spec); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v", name, err)
			}
		}
	}
	r.wantMetric("damaged", 0)
}

func TestGivingUpEndsAConversion(t *testing.T) {
	r := newRig(t).converting()
	spec := r.model("hanging", 100)
	spec.Log = r.opts.Log
	ctx, giveUp := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := r.backend.Open(ctx, spec)
		ended <- err
	}()
	r.until("the build to begin", func() bool { return builders(spec) != nil })
	giveUp()
	if err := <-ended; !errors.Is(err, context.Canceled) || alive(builders(spec)[0]) {
		t.Errorf("got %v, or the builder lives", err)
	}
}

func TestAConversionDoesWithoutTheStore(t *testing.T) {
	for reason, spoil := range map[string]func(*rig, *backend.Spec){
		"full or read-only":   func(r *rig, _ *backend.Spec) { _ = os.WriteFile(r.opts.Store.Dir, nil, 0o600) },
		"--snapshot-max-size": func(r *rig, _ *backend.Spec) { r.opts.Store.MaxSize = 50 },
		"neso.snapshot":       func(_ *rig, spec *backend.Spec) { *spec = optedOut(*spec) },
	} {
		t.Run(reason, func(t *testing.T) {
			r := newRig(t)
			spec := r.model("m", 100)
			spoil(r, &spec)
			r = r.restart().converting()
			r.wake(spec, fromSource)
			r.wake(spec, fromSource)
			r.wantLogged("level=WARN", 1)
			r.wantLogged(reason, 1)
		})
	}
}

func TestAServerWithoutSnapshotsConverts(t *testing.T) {
	r := newRig(t)
	spec, b := r.model("m", 100), WithoutStore(converter{})
	spec.Log = r.opts.Log
	must(b.Open(t.Context(), spec))
	must(b.Open(t.Context(), spec))
	r.wantLogged("snapshots are off", 1)
}

func TestADamagedConversionIsMadeAgain(t *testing.T) {
	r := newRig(t).converting()
	spec := r.model("m", 100)
	r.wake(spec, fromSnapshot)
	path := filepath.Join(must(r.store.List())[0].Path, "files", "weights")
	if err := errors.Join(os.Chmod(path, 0o600), os.Truncate(path, 5)); err != nil {
		t.Fatal(err)
	}
	r.wake(spec, fromSnapshot)
	r.wantBuilds(spec, 2)
}

func TestAModelThatMapsItsSourceMovesToItsSnapshot(t *testing.T) {
	r := newRig(t).converting()
	r.loading.Add(1) // holds the build back
	spec := r.model("mapped", 100)
	_ = must(r.open(spec)).Close()
	defer must(r.open(spec)).Close()
	r.loading.Add(-1)
	r.wantBuilds(spec, 1)
	if n := r.unfit.Load(); n != 1 {
		t.Errorf("%d models were to be reopened, want the one that is open", n)
	}
	r.wake(spec, fromSnapshot)
}
