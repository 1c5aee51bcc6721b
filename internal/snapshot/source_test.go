package snapshot

import (
	"context"
	"errors"
	"os"
	"strconv"
	"testing"
)

// readsAll tells whether finding a model hashes it, which is the one step that
// a cancelled context stops once the key is known or cannot match.
func readsAll(t *testing.T, s *Store, src *Source) bool {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := s.key(ctx, src, false)
	return errors.Is(err, context.Canceled)
}

func TestOnlyALikelyMatchIsHashedAndOnlyOnce(t *testing.T) {
	s, built := newStore(t, 0), newModel(t, 1<<20, 1)
	retrained, copied := newModel(t, 1<<20, 2), newModel(t, 1<<20, 1)
	copied.settle(t)
	if readsAll(t, s, built.source()) {
		t.Error("hashed for an empty store")
	}
	built.build(t, s)
	if readsAll(t, restarted(s), built.source()) {
		t.Error("hashed an unchanged file")
	}
	if readsAll(t, s, retrained.source()) {
		t.Error("hashed other weights of the same size")
	}
	if !readsAll(t, s, copied.source()) {
		t.Error("took a copy on trust")
	}
	ok(t, copied.find(t, s))
	if readsAll(t, restarted(s), copied.source()) {
		t.Error("hashed a copy twice")
	}
}

func TestAnEditMissesEvenWithSizeAndTimeKept(t *testing.T) {
	const size = 2*chunkSize + 100
	s, m := newStore(t, 0), newModel(t, size, 1)
	m.settle(t)
	m.build(t, s)
	for _, offset := range []int{0, unsampled, chunkSize - 1, chunkSize, size - 1} {
		flip(t, string(m), offset)
		wantError(t, m.find(t, s), ErrMiss)
		flip(t, string(m), offset)
	}
	ok(t, m.find(t, s))
}

func TestTimesThatMayLieAreNotRemembered(t *testing.T) {
	m := newModel(t, 1<<20, 1)
	m.settle(t)
	for name, c := range map[string]struct {
		arrange   func(*Store, *Source)
		inProcess bool
	}{
		"too recent":       {func(_ *Store, src *Source) { src.settled = false }, false},
		"open for writing": {func(s *Store, _ *Source) { s.opts.BeingWritten = func(string) bool { return true } }, false},
		"made up":          {func(_ *Store, src *Source) { src.coarse = true }, true},
	} {
		s, src := newStore(t, 0), m.source()
		ok(t, s.Prepare())
		c.arrange(s, src)
		must(s.key(t.Context(), src, true))
		_, here := s.recall(src)
		_, later := restarted(s).recall(src)
		if here != c.inProcess || later {
			t.Errorf("%s: remembered in this process %v, and in the next %v", name, here, later)
		}
	}
}

func TestFactsAndNamesAreInTheKey(t *testing.T) {
	s, m := newStore(t, 0), newModel(t, 100, 1)
	m.build(t, s)
	for _, r := range []Recipe{
		{Files: map[string]string{"weights": string(m)}, Facts: map[string]string{"layout": "2"}},
		{Files: map[string]string{"weights": string(m)}, Facts: map[string]string{"layout1": ""}},
		{Files: map[string]string{"graph": string(m)}, Facts: map[string]string{"layout": "1"}},
	} {
		_, err := s.Find(t.Context(), must(r.Stat()))
		wantError(t, err, ErrMiss)
	}
	actual := processor
	defer func() { processor = actual }()
	processor = func() string { return "another" }
	wantError(t, m.find(t, s), ErrMiss)
}

func TestAnEditDuringABuildDropsIt(t *testing.T) {
	for _, undone := range []bool{false, true} {
		s, m := newStore(t, 0), newModel(t, 1<<20, 1)
		m.settle(t)
		job := m.job()
		job.Write = func(dir string) error {
			flip(t, string(m), unsampled)
			if undone {
				defer flip(t, string(m), unsampled)
			}
			return m.write(dir)
		}
		_, _, err := s.Build(t.Context(), job)
		wantError(t, err, ErrChanged)
		if left := append(names(s.path(entriesDir)), names(s.path(buildingDir))...); len(left) > 0 {
			t.Errorf("left %v", left)
		}
	}
}

func BenchmarkFindAmongThousands(b *testing.B) {
	s, m := newStore(b, 0), newModel(b, 2<<20, 1)
	m.settle(b)
	m.build(b, s)
	for i := range 5000 {
		ok(b, os.Mkdir(s.path(entriesDir, sum(newHash(strconv.Itoa(i)))), 0o700))
	}
	for b.Loop() {
		e := must(s.Find(b.Context(), m.source()))
		e.Touch()
		e.Release()
	}
}

func BenchmarkDigest(b *testing.B) {
	src := newModel(b, 256<<20, 1).source()
	b.SetBytes(src.Size)
	for b.Loop() {
		must(src.digest(b.Context()))
	}
}
