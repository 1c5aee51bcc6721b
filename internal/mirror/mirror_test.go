package mirror

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"neso/internal/bucket"
	"neso/internal/bucket/buckettest"
	"neso/internal/repository"
)

type fixture struct {
	*testing.T
	*buckettest.Store
	opts Options
}

// with puts objects whose contents are their keys.
func with(t *testing.T, keys ...string) *fixture {
	f := &fixture{t, buckettest.Start(t), Options{Dir: t.TempDir(), Log: slog.New(slog.DiscardHandler)}}
	for _, key := range keys {
		f.Put(key, key)
	}
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) start() *Mirror {
	f.Helper()
	m, err := Open(f.Context(), buckettest.URL, f.opts)
	f.must(err)
	f.Cleanup(m.Close)
	f.must(m.Start(f.Context()))
	return m
}

func latest(_ string, versions []int64) ([]int64, error) { return versions[len(versions)-1:], nil }

// update lists a model and fetches its latest version.
func (f *fixture) update(m *Mirror, name string, keep ...int64) error {
	return errors.Join(m.RefreshModel(f.Context(), name), m.Fetch(f.Context(), name, latest, keep))
}

// holds compares the local repository with "PATH=CONTENTS" for each file, and "PATH/" for each empty folder.
func (f *fixture) holds(m *Mirror, want ...string) {
	f.Helper()
	var got []string
	files := os.DirFS(m.Dir())
	f.must(fs.WalkDir(files, ".", func(path string, _ fs.DirEntry, err error) error {
		if contents, err := fs.ReadFile(files, path); err == nil {
			got = append(got, strings.TrimSuffix(path+"="+string(contents), "="+path))
		} else if entries, _ := fs.ReadDir(files, path); len(entries) == 0 && path != "." {
			got = append(got, path+"/")
		}
		return err
	}))
	if diff := cmp.Diff(want, got); diff != "" {
		f.Errorf("the folder (-want +got):\n%s", diff)
	}
}

func (f *fixture) read(want ...string) {
	f.Helper()
	if got := f.Reads(); !slices.Equal(got, want) {
		f.Errorf("downloaded %q, want %q", got, want)
	}
}

func TestOnlyWhatIsWantedIsFetchedAndOnlyOnce(t *testing.T) {
	f := with(t, "m/config.pbtxt", "m/labels", "m/1/w", "m/2/sub/w", "other/1/w")
	m := f.start()
	if held, err := m.Outline(t.Context(), "m", latest); held || err != nil {
		t.Errorf("before a fetch: held %v, %v", held, err)
	}
	f.read("m/config.pbtxt")
	f.holds(m)
	f.must(f.update(m, "m"))
	f.read("m/2/sub/w", "m/labels")
	f.holds(m, "m/1/", "m/2/sub/w", "m/config.pbtxt", "m/labels")
	before := repository.StampModel(m.Place("m").Dir)
	m.Close()

	m = f.start()
	f.must(f.update(m, "m"))
	f.read()
	if held, _ := m.Outline(t.Context(), "m", latest); !held || repository.StampModel(m.Place("m").Dir) != before {
		t.Errorf("after a restart: held %v, or the files were touched", held)
	}
}

func TestTheFolderFollowsTheStore(t *testing.T) {
	f := with(t, "m/a/b", "m/c", "m/1/w")
	m := f.start()
	f.must(f.update(m, "m"))
	f.Delete("m/a")
	f.Delete("m/c")
	for _, key := range []string{"m/a", "m/c/d", "m/2/w"} {
		f.Put(key, key)
	}
	f.must(f.update(m, "m", 1))
	f.holds(m, "m/1/w", "m/2/w", "m/a", "m/c/d")
	f.Put("m/2/w", "new")
	f.must(f.update(m, "m"))
	f.holds(m, "m/1/", "m/2/w=new", "m/a", "m/c/d")
	f.Delete("m/2")
	f.must(f.update(m, "m", 2))
	f.holds(m, "m/1/w", "m/a", "m/c/d")
	m.Close()
	f.Delete("m/")
	f.holds(f.start())
}

func TestOddKeys(t *testing.T) {
	odd := []string{"m/../../escape", "m/1//x", "m/./x", "/abs", "m/1/" + strings.Repeat("n", 256), "m/1/nul\x00", "m/1/sub", "README", "notes/a.txt", "bad\nname/1/w"}
	f := with(t, append(odd, "m/1/sub/ä b%2F+#?", "m/1/__pycache__/x.pyc", ".git/1/x")...)
	for _, marker := range []string{"", "m", "m/", "m/0/", "m/1", "m/1_$folder$", "m/1/empty"} {
		f.Put(marker, "")
	}
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	fmt.Fprint(packer, "expanded")
	f.must(packer.Close())
	f.Put("m/1/packed", packed.String(), func(o *buckettest.Object) { o.Encoding = "gzip" })
	m := f.start()
	if models, skipped := m.Scan(); len(models) != 1 || len(skipped) != len(odd) {
		t.Errorf("found %v, and skipped %q", models, skipped)
	}
	f.must(f.update(m, "m"))
	f.holds(m, "m/0/", "m/1/empty=", "m/1/packed=expanded", "m/1/sub/ä b%2F+#?")
}

func TestAModelIsNoRepository(t *testing.T) {
	f := with(t, "config.pbtxt", "1/model.onnx")
	m, err := Open(t.Context(), buckettest.URL, f.opts)
	f.must(err)
	defer m.Close()
	if err := m.Start(t.Context()); !strings.Contains(fmt.Sprint(err), "is itself a model's folder") {
		t.Errorf("got %v", err)
	}
}

func TestObjectsReplacedDuringTheDownloadArriveTogether(t *testing.T) {
	f := with(t, "m/1/graph", "m/1/weights")
	m := f.start()
	var once sync.Once
	f.Intercept(func(_ http.ResponseWriter, _ *http.Request, key string) bool {
		if key == "m/1/weights" {
			once.Do(func() {
				f.Put("m/1/graph", "new")
				f.Put("m/1/weights", "new")
			})
		}
		return false
	})
	f.must(m.Fetch(t.Context(), "m", latest, nil))
	f.holds(m, "m/1/graph=new", "m/1/weights=new")
}

func TestAFailedFetchChangesNothing(t *testing.T) {
	for want, falsify := range map[string]func(*buckettest.Object){
		"is full; free some space": func(o *buckettest.Object) { o.Size = 1 << 61 },
		"its checksum is":          func(o *buckettest.Object) { o.Contents = "bad" },
	} {
		f := with(t, "m/config.pbtxt", "m/1/w")
		m := f.start()
		f.must(f.update(m, "m"))
		f.Delete("m/1")
		f.Put("m/config.pbtxt", "new")
		f.Put("m/2/w", "new", falsify)
		err := f.update(m, "m")
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		f.holds(m, "m/1/w", "m/config.pbtxt")
		before := m.Stamp("m")
		if m.Poll(t.Context()); (m.Stamp("m") == before) != errors.Is(err, bucket.ErrCorrupt) {
			t.Errorf("after %v: a poll should ask for another try unless the object is damaged", err)
		}
	}
}

func TestWhatWasChangedOnDiskIsFetchedAgain(t *testing.T) {
	f := with(t, "m/1/a", "m/1/b", "m/1/c")
	m := f.start()
	f.must(f.update(m, "m"))
	f.Reads()
	f.must(os.Truncate(m.models.path("m", "1/a"), 1))
	f.must(os.Remove(m.models.path("m", "1/b")))
	f.must(f.update(m, "m"))
	f.read("m/1/a", "m/1/b")

	f.must(os.WriteFile(filepath.Join(m.models.records, "m"), []byte(`{"format": 2}`), 0o600))
	f.must(os.WriteFile(m.models.path("m", "stray"), nil, 0o600))
	f.must(f.update(m, "m"))
	f.read("m/1/a", "m/1/b", "m/1/c")
	f.holds(m, "m/1/a", "m/1/b", "m/1/c")
}

func TestTwoServersShareACache(t *testing.T) {
	f := with(t, "m/config.pbtxt", "m/1/w")
	first, second := f.start(), f.start()
	f.must(f.update(first, "m"))
	f.Reads()
	before := repository.StampModel(first.Place("m").Dir)
	f.must(f.update(second, "m"))
	f.read()
	f.Put("m/1/w", "new")
	f.must(f.update(second, "m"))
	f.holds(second, "m/1/w=new", "m/config.pbtxt")
	if repository.StampModel(first.Place("m").Dir) != before {
		t.Error("the second changed the first one's files")
	}

	second.Close()
	for _, m := range []*Mirror{first, second} {
		f.must(os.Chtimes(m.lock.Path(), time.Time{}, time.Now().Add(-2*abandonedAfter)))
	}
	removeAbandoned(filepath.Join(f.opts.Dir, cacheName))
	f.holds(first, "m/1/w", "m/config.pbtxt")
	if _, err := os.Stat(second.slot); err == nil {
		t.Error("an abandoned slot was kept")
	}
}

func TestOnlyAnOutageStartsFromTheCache(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits out the retries")
	}
	f := with(t, "m/config.pbtxt", "m/1/w", "never/1/w")
	old := f.start()
	f.must(f.update(old, "m"))
	f.Put("m/2/w", "listed, but not fetched")
	f.must(old.RefreshModel(t.Context(), "m"))
	var status atomic.Int32
	f.Intercept(func(w http.ResponseWriter, _ *http.Request, _ string) bool {
		w.WriteHeader(int(status.Load()))
		return true
	})
	status.Store(http.StatusServiceUnavailable)
	m := f.start() // in a new slot, as in a rolling restart
	f.must(m.Fetch(t.Context(), "m", latest, nil))
	f.holds(m, "m/1/w", "m/config.pbtxt")

	status.Store(http.StatusForbidden)
	if err := m.Start(t.Context()); !strings.Contains(fmt.Sprint(err), "403") {
		t.Errorf("with credentials that are refused: got %v", err)
	}
}

func TestAPollWaitsForAnUploadToEnd(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for the store to settle")
	}
	f := with(t)
	m := f.start()
	f.Put("whole/1/w", "x")
	f.Put("half/1/a", "x")
	var listings atomic.Int32
	f.Intercept(func(http.ResponseWriter, *http.Request, string) bool {
		if listings.Add(1) == 2 {
			f.Put("half/1/b", "x")
		}
		return false
	})
	m.Poll(t.Context())
	if models, _ := m.Scan(); len(models) != 1 || models[0].Name != "whole" {
		t.Errorf("found %v", models)
	}
}

func TestIdleModelsMakeRoom(t *testing.T) {
	f := with(t, "a/1/w", "b/1/w", "c/1/w", "d/1/w")
	f.opts.MaxSize = 3 * int64(len("a/1/w"))
	m := f.start()
	m.WhenIdle = func(model string, remove func()) {
		if model != "a" {
			remove()
		}
	}
	for _, name := range []string{"a", "b", "c", "b", "d"} {
		f.must(f.update(m, name))
	}
	f.holds(m, "a/1/w", "b/1/w", "d/1/w")
}

func TestTheCacheIsWhereTritonsVariableSays(t *testing.T) {
	f := with(t)
	mount := t.TempDir()
	t.Setenv("TRITON_GCS_MOUNT_DIRECTORY", mount)
	if m := f.start(); !strings.HasPrefix(m.Dir(), f.opts.Dir) {
		t.Errorf("with the flag: %s", m.Dir())
	}
	f.opts.Dir = ""
	if m := f.start(); !strings.HasPrefix(m.Dir(), mount) {
		t.Errorf("without it: %s", m.Dir())
	}
}

func TestTheIndexDoesNotTakeUpHalfAnUpload(t *testing.T) {
	f := with(t, "m/1/graph", "m/1/weights", "gone/1/w")
	m := f.start()
	f.must(f.update(m, "m"))
	f.Put("m/1/graph", "new")
	f.Put("new/1/w", "x")
	f.Delete("gone/")
	f.must(m.refresh(t.Context()))
	f.must(m.Fetch(t.Context(), "m", latest, nil))
	f.holds(m, "m/1/graph", "m/1/weights")
	if models, _ := m.Scan(); len(models) != 2 || models[1].Name != "new" {
		t.Errorf("found %v", models)
	}
}

func TestANameThatTheStoreRefusesIsNoOutage(t *testing.T) {
	f := with(t)
	m := f.start()
	f.Intercept(func(w http.ResponseWriter, r *http.Request, _ string) bool {
		refused := strings.Contains(r.FormValue("prefix"), "README")
		if refused {
			w.WriteHeader(http.StatusBadRequest)
		}
		return refused
	})
	m.Discover(t.Context(), "README")
	f.Put("late/1/w", "x")
	m.Discover(t.Context(), "late")
	if _, found := m.Find("late"); !found {
		t.Error("one refused name ended the search for others")
	}
}

func TestACrashAfterALongRunKeepsEveryRepository(t *testing.T) {
	f := with(t, "m/1/w")
	old := f.start()
	f.must(f.update(old, "m"))
	old.Close()
	f.must(os.Chtimes(old.lock.Path(), time.Time{}, time.Now().Add(-2*abandonedAfter)))
	other, err := Open(t.Context(), "gs://test/other", f.opts)
	f.must(err)
	defer other.Close()
	f.holds(f.start(), "m/1/w")
}

func TestUnfinishedDownloadsMakeRoom(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		f := with(t, "a/1/w", "b/1/w")
		f.Put("a/1/x", "x", func(o *buckettest.Object) { o.Contents = "y" })
		f.opts.MaxSize = int64(len("b/1/w"))
		m := f.start()
		listed, _ := m.modelNamed("a")
		_, err := m.stage(t.Context(), m.models, "a", listed.files[:1])
		f.must(err)
		if restarts {
			m.Close()
			m = f.start()
		} else if err := f.update(m, "a"); !errors.Is(err, bucket.ErrCorrupt) {
			t.Fatalf("got %v", err)
		}
		m.WhenIdle = func(_ string, remove func()) { remove() }
		f.must(f.update(m, "b"))
		if left := m.models.stagedSize("a"); left > 0 {
			t.Errorf("restarts %v: %d bytes stay above the limit", restarts, left)
		}
	}
}
