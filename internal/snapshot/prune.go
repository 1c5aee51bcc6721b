package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

// The store leaves a tenth of its disk free, up to this much.
const mostReserve = 4 << 30

// Pruned says what Prune did.
type Pruned struct {
	Removed []Info
	// InUse would have been removed, but a process holds them.
	InUse []Info
	// Size is the bytes of the entries that remain.
	Size int64
}

// Prune removes leftovers, damaged entries, the entries that unwanted picks, and then
// the least recently used until the rest are within the limit. It forgets refusals.
func (s *Store) Prune(ctx context.Context, unwanted func(Info) bool) (p Pruned, err error) {
	if _, err := os.Stat(s.root); errors.Is(err, fs.ErrNotExist) {
		return p, nil
	}
	if err := s.Prepare(); err != nil {
		return p, err
	}
	l, err := lockDir(ctx, s.root)
	if err != nil {
		return p, err
	}
	defer l.release()
	s.SweepBuilds()
	entries := s.scan()
	p.Size = sizeOf(entries)
	goes := func(info Info) bool { return info.useless() || unwanted(info) }
	var failures []error
	take := func(info Info) {
		switch err := remove(info); {
		case err == nil:
			p.Removed, p.Size = append(p.Removed, info), p.Size-info.Size
		case errors.Is(err, errLocked):
			p.InUse = append(p.InUse, info)
		default:
			failures = append(failures, err)
		}
	}
	for _, info := range entries {
		if goes(info) {
			take(info)
		}
	}
	for _, info := range entries {
		if !goes(info) && s.overLimit(p.Size) > 0 {
			take(info)
		}
	}
	s.sweepNotes(func(string) bool { return true })
	s.writeTally(p.Size)
	return p, errors.Join(failures...)
}

func (i *Info) useless() bool {
	return errors.Is(i.Problem, errSetAside) || errors.Is(i.Problem, ErrDamaged)
}

func (s *Store) overLimit(size int64) int64 {
	if s.opts.MaxSize == 0 {
		return 0
	}
	return max(size-s.opts.MaxSize, 0)
}

// admit makes room for an entry of some size, of which unwritten bytes are not yet on
// the disk. It then calls commit, if set, while no other process can add or remove one.
func (s *Store) admit(ctx context.Context, size, unwritten int64, commit func() error) error {
	if s.overLimit(size) > 0 {
		return &TooLargeError{size, s.opts.MaxSize}
	}
	l, err := lockDir(ctx, s.root)
	if err != nil {
		return err
	}
	defer l.release()
	s.SweepBuilds()
	s.mu.Lock()
	tidied := s.tidied
	s.tidied = true
	s.mu.Unlock()
	used, ok := s.readTally()
	if !tidied || !ok || s.overLimit(used+size) > 0 || s.diskShortfall(unwritten) > 0 {
		if used, err = s.evict(size, unwritten); err != nil {
			return err
		}
	}
	if commit == nil {
		return nil
	}
	s.writeTally(used + size) // first, so that a crash leaves it too high and never too low
	return commit()
}

func (s *Store) diskShortfall(unwritten int64) int64 {
	free, total := diskSpace(s.root)
	if total == 0 {
		return 0 // the file system does not say
	}
	return max(unwritten+min(total/10, mostReserve)-free, 0)
}

// evict removes the least recently used entries to make room, unless even that would
// not be enough. It returns the bytes that remain.
func (s *Store) evict(size, unwritten int64) (used int64, err error) {
	entries := slices.DeleteFunc(s.scan(), func(info Info) bool { return info.useless() && remove(info) == nil })
	used = sizeOf(entries)
	defer func() {
		s.sweepNotes(expired)
		s.writeTally(used)
	}()
	overLimit, overDisk := s.overLimit(used+size), s.diskShortfall(unwritten)
	var victims []Info
	need := max(overLimit, overDisk)
	for _, info := range entries {
		if need > 0 && !inUse(info) {
			victims, need = append(victims, info), need-info.Size
		}
	}
	switch {
	case need > 0 && overDisk > overLimit:
		return used, fmt.Errorf("%w: the disk of %s lacks %s; free some, or move the store with --snapshot-dir", ErrUnwritable, s.opts.Dir, FormatSize(need))
	case need > 0:
		return used, fmt.Errorf("%w: snapshots in use fill its %s; raise --snapshot-max-size", ErrUnwritable, FormatSize(s.opts.MaxSize))
	}
	for _, info := range victims {
		if err := remove(info); err != nil {
			return used, fmt.Errorf("making room: %s: %w", info.Path, err)
		}
		used -= info.Size
	}
	return used, nil
}

func inUse(info Info) bool {
	l, err := tryLock(info.Path, exclusive)
	if err == nil {
		l.release()
	}
	return err != nil
}

// remove deletes the manifest first, so that what an interruption leaves is not found.
func remove(info Info) error {
	l, err := tryLock(info.Path, exclusive)
	if err != nil {
		return err
	}
	defer l.release()
	if err := os.RemoveAll(filepath.Join(info.Path, manifestFile)); err != nil {
		return err
	}
	if err := os.RemoveAll(info.Path); err != nil {
		return err
	}
	_ = os.Remove(filepath.Dir(info.Path)) // unless it holds others
	return nil
}

// SweepBuilds deletes the work of builders that have died, and so lost their locks.
func (s *Store) SweepBuilds() {
	for _, digest := range names(s.path(buildingDir)) {
		if l, err := tryLock(s.path(buildingDir, digest), exclusive); err == nil {
			if isSum(digest) {
				_ = os.RemoveAll(s.path(buildingDir, digest))
			}
			l.release()
		}
	}
}

// sweepNotes deletes the stamps that lead to no entry or build, and the refusals that
// stale picks.
func (s *Store) sweepNotes(stale func(refusal string) bool) {
	live := map[string]bool{}
	for _, name := range append(names(s.path(entriesDir)), names(s.path(buildingDir))...) {
		live[name] = true
	}
	for _, stamp := range names(s.path(knownDir)) {
		if key, _ := readKnown(s.path(knownDir, stamp)); isSum(stamp) && !live[key.sketch] && !live[key.digest] {
			_ = os.Remove(s.path(knownDir, stamp))
		}
	}
	for _, stamp := range names(s.path(refusedDir)) {
		if path := s.path(refusedDir, stamp); isSum(stamp) && stale(path) {
			_ = os.Remove(path)
		}
	}
}

func (s *Store) readTally() (size int64, ok bool) {
	text, _ := os.ReadFile(s.path(tallyFile))
	size, err := strconv.ParseInt(string(text), 10, 64)
	return size, err == nil && size >= 0
}

func (s *Store) writeTally(size int64) {
	if os.WriteFile(s.path(tallyFile), strconv.AppendInt(nil, size, 10), 0o600) != nil {
		_ = os.Remove(s.path(tallyFile))
	}
}
