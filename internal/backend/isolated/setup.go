package isolated

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"neso/internal/backend"
	"neso/internal/llm"
	"neso/internal/repository"
	"neso/internal/worker"
)

// Every process of a model must serve what the first did. This file sees to that.

var (
	errEdited = errors.New("its files have changed since it was loaded; load it again")
	errSpoilt = backend.Interrupted(errors.New("its snapshot was damaged while it started"))
)

// setUp opens the model in a new process, with the instances that the last one had.
func (m *model) setUp(ctx context.Context, l *worker.Link) error {
	if m.description == nil {
		m.restamp()
		opened, err := m.open(ctx, l, m.args.From)
		m.description = &opened.Description
		return err
	}
	if m.description.Language != nil && m.spec.Report != nil {
		m.spec.Report(llm.Report{}) // its sequences and its cache went with the last process
	}
	if !m.leftSnapshot && !m.snapshotIntact(ctx) {
		// The reload that has begun serves new requests, but not those that are queued here.
		m.spec.Log.Info("a worker is restarting from the model's own files, as its snapshot is damaged")
		m.leftSnapshot = true
	}
	if err := m.checkUnedited(); err != nil {
		return err // at once, as requests fail until the server has heard
	}
	err := m.reopen(ctx, l)
	if !m.leftSnapshot && !m.snapshotIntact(ctx) {
		return errSpoilt
	}
	if err := m.checkUnedited(); err != nil {
		return err
	}
	return err
}

func (m *model) open(ctx context.Context, l *worker.Link, from origin) (opened openResult, err error) {
	args := m.args
	args.From = from
	if err = l.Call(ctx, openMethod, args, &opened); opened.NeedsSnapshot {
		err = backend.ErrNeedsSnapshot
	}
	return opened, err
}

func (m *model) reopen(ctx context.Context, l *worker.Link) (err error) {
	if !m.leftSnapshot {
		_, err = m.open(ctx, l, m.args.From)
	} else if _, err = m.open(ctx, l, origin{}); errors.Is(err, backend.ErrNeedsSnapshot) {
		_, err = m.open(ctx, l, origin{Converted: true})
	}
	m.mu.Lock()
	instances := slices.Collect(maps.Values(m.instances))
	m.mu.Unlock()
	slices.SortFunc(instances, func(a, b instanceArgs) int { return a.Number - b.Number })
	for i := 0; i < len(instances) && err == nil; i++ {
		err = l.Call(ctx, addInstanceMethod, instances[i], nil)
	}
	return err
}

// snapshotIntact is true of a model that has none.
func (m *model) snapshotIntact(ctx context.Context) bool {
	return m.spec.SnapshotIntact == nil || m.spec.SnapshotIntact(ctx)
}

func (m *model) restamp() {
	now := m.stamp()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.files = now
}

func (m *model) checkUnedited() error {
	m.mu.Lock()
	files := m.files
	m.mu.Unlock()
	now := m.stamp()
	edited := now.edition != files.edition || m.description.MapsSource && now.strict != files.strict
	if edited || m.leftSnapshot && m.spec.SourceChanged() || editionOf(m.library) != m.libraryEdition {
		m.unfit() // or another model would answer, under this one's configuration
		return errEdited
	}
	return nil
}

// editionOf is empty for no file.
func editionOf(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return ""
	}
	return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
}

// stamps cover what a worker opens. The strict one also sees a write that kept the file's time.
type stamps struct{ edition, strict repository.Stamp }

// stamp is zero for a snapshot, which its holder watches.
func (m *model) stamp() (now stamps) {
	if m.args.From.SnapshotDir == "" {
		now = stamps{repository.StampEdition(m.spec.Dir, m.spec.Version), repository.StampVersion(m.spec.Dir, m.spec.Version)}
	}
	return now
}
