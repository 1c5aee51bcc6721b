package snapshot

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestDamageIsSetAsideAndRebuilt(t *testing.T) {
	edit := func(old, with string) func(*testing.T, string) {
		return func(t *testing.T, entry string) {
			rewrite(t, filepath.Join(entry, manifestFile), func(b []byte) []byte { return bytes.Replace(b, []byte(old), []byte(with), 1) })
		}
	}
	cut := func(file string) func(*testing.T, string) {
		return func(t *testing.T, entry string) {
			rewrite(t, filepath.Join(entry, file), func(b []byte) []byte { return b[:len(b)/2] })
		}
	}
	for name, damage := range map[string]func(t *testing.T, entry string){
		"truncated":      cut("files/copy"),
		"half manifest":  cut(manifestFile),
		"unknown format": edit(`"format": 1`, `"format": 2`),
		"another's":      edit(`"digest": "`, `"digest": "0`),
		"outside":        edit(`"copy"`, `"../files/copy"`),
		"flipped":        func(t *testing.T, entry string) { flip(t, entry+"/files/copy", 7) },
		"missing":        func(t *testing.T, entry string) { ok(t, os.Remove(entry+"/files/copy")) },
		"open to all":    func(t *testing.T, entry string) { ok(t, os.Chmod(entry+"/files/copy", 0o666)) },
	} {
		t.Run(name, func(t *testing.T) {
			s, m := newStore(t, 0), newModel(t, 1000, 1)
			entry := m.build(t, s)
			damage(t, entry)
			s = restarted(s)
			_, err := s.Find(t.Context(), m.source())
			wantError(t, err, ErrDamaged)
			wantError(t, m.find(t, restarted(s)), ErrMiss)
			m.build(t, s)
			ok(t, m.find(t, s))
			_, err = os.Stat(entry)
			wantError(t, err, fs.ErrNotExist)
		})
	}
}

func TestALargeFileIsVerifiedOnceAndStaysForItsHolders(t *testing.T) {
	s, m := newStore(t, 0), newModel(t, smallFile+1, 1)
	entry := m.build(t, s)
	s = restarted(s)
	for _, want := range []int{1, 0} {
		e := must(s.Find(t.Context(), m.source()))
		if got := len(e.Unverified()); got != want {
			t.Fatalf("%d files to verify, want %d", got, want)
		}
		ok(t, e.Verify(t.Context()))
		e.Release()
	}

	model(entry + "/files/copy").settle(t)
	flip(t, entry+"/files/copy", smallFile)
	e := must(s.Find(t.Context(), m.source()))
	defer e.Release()
	wantError(t, e.Verify(t.Context()), ErrDamaged)
	m.build(t, restarted(s))
	ok(t, m.find(t, s))
	if _, err := os.Stat(e.Dir() + "/copy"); err != nil {
		t.Errorf("a held entry's file went: %v", err)
	}
}

func TestARecheckTellsAnEditFromATouch(t *testing.T) {
	s, m := newStore(t, 0), newModel(t, 1000, 1)
	file := m.build(t, s) + "/files/copy"
	e := must(s.Find(t.Context(), m.source()))
	defer e.Release()

	ok(t, os.Chmod(file, 0o444))
	ok(t, e.Recheck(t.Context()))
	model(file).settle(t)
	flip(t, file, 7)
	wantError(t, e.Recheck(t.Context()), ErrDamaged)
}

func TestTheStoreIsPrivate(t *testing.T) {
	s, m := newStore(t, 0), newModel(t, 10, 1)
	m.build(t, s)
	ok(t, filepath.Walk(s.opts.Dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode()&fs.ModeSymlink == 0 && info.Mode()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
	for _, dir := range []string{s.opts.Dir, s.root} {
		for _, mode := range []fs.FileMode{0o770, 0o707, 0o777 | fs.ModeSticky} {
			ok(t, os.Chmod(dir, mode))
			wantError(t, m.find(t, s), ErrUntrusted)
			_, _, err := s.Build(t.Context(), m.job())
			wantError(t, err, ErrUntrusted)
		}
		ok(t, os.Chmod(dir, 0o755))
		ok(t, m.find(t, s))
	}
}

func TestTheLeastRecentlyUsedGoUnlessHeld(t *testing.T) {
	s := newStore(t, 3000)
	var models []model
	for i := range 3 {
		models = append(models, newModel(t, 1000, byte(i)))
		ok(t, os.Chtimes(models[i].build(t, s), time.Time{}, time.Now().Add(time.Duration(i-10)*time.Hour)))
	}
	held := must(restarted(s).Find(t.Context(), models[0].source()))
	defer held.Release()
	ok(t, models[1].find(t, s))

	newModel(t, 1000, 3).build(t, s)
	for i, want := range []error{nil, nil, ErrMiss} {
		wantError(t, models[i].find(t, s), want)
	}

	// Nothing is deleted for a snapshot that would not fit even then.
	_, _, err := s.Build(t.Context(), newModel(t, 2500, 4).job())
	wantError(t, err, ErrUnwritable)
	_, _, err = s.Build(t.Context(), newModel(t, 3001, 5).job())
	if tooLarge, _ := errors.AsType[*TooLargeError](err); tooLarge == nil || tooLarge.Size != 3001 {
		t.Errorf("got %v, want it to be too large", err)
	}
	if n := len(must(s.List())); n != 3 || s.Size() != 3000 {
		t.Errorf("%d entries of %d bytes are left", n, s.Size())
	}

	pruned := must(s.Prune(t.Context(), func(Info) bool { return true }))
	if len(pruned.Removed) != 2 || len(pruned.InUse) != 1 || pruned.InUse[0].ID != held.ID() || s.Size() != 1000 {
		t.Errorf("pruned %+v, leaving %d bytes", pruned, s.Size())
	}
}

func TestPruneLeavesWhatIsNotTheStores(t *testing.T) {
	s := newStore(t, 0)
	newModel(t, 10, 1).build(t, s)
	strangers := []string{s.path("..", "v2", "entries"), s.path(entriesDir, "notes", "mine"), s.path(buildingDir, "mine"), s.path(knownDir, "mine")}
	for _, dir := range strangers {
		ok(t, os.MkdirAll(dir, 0o700))
	}
	must(s.Prune(t.Context(), func(Info) bool { return true }))
	for _, dir := range strangers {
		must(os.Stat(dir))
	}
}

func TestARefusalHoldsUntilItsCauseMayBeGone(t *testing.T) {
	s := newStore(t, 100)
	stamp := newModel(t, 10, 1).source().Stamp
	s.Refuse(stamp, Refusal{Reason: "too big", Needs: 200})
	if reason, held := restarted(s).Refused(stamp); !held || reason != "too big" {
		t.Errorf("got %q, %v", reason, held)
	}
	if _, held := must(Open(Options{Dir: s.opts.Dir, MaxSize: 200})).Refused(stamp); held {
		t.Error("it outlived a higher limit")
	}
	ok(t, os.Chtimes(s.path(refusedDir, string(stamp)), time.Time{}, time.Now().Add(-refusalLife-time.Minute)))
	if _, held := s.Refused(stamp); held {
		t.Error("it outlived its time")
	}
}
