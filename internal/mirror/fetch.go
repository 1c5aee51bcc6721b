package mirror

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"neso/internal/bucket"
	"neso/internal/infer"
	"neso/internal/repository"
)

// maxRestarts bounds the times that one fetch begins again, as its objects were replaced.
const maxRestarts = 3

// A Chooser picks the versions to fetch. It is given a folder with only the model's configurations.
type Chooser func(outline string, versions []int64) ([]int64, error)

// Outline downloads a model's configurations, and calls choose as Fetch would. It reports
// whether Fetch would have nothing to download.
func (m *Mirror) Outline(ctx context.Context, name string, choose Chooser) (held bool, err error) {
	err = m.withChoice(ctx, name, choose, func(listed *model, wanted []int64) error {
		r, found := m.models.read(name)
		held = found && len(m.models.missing(name, r, listed.pick(isNeededBy(wanted)))) == 0
		return nil
	})
	return held, err
}

// Fetch brings a model's folder up to the listing, for the chosen versions. Those in keep stay
// as they are, unless the store has lost them, and the others are left as empty folders. If a
// download fails, the folder does not change.
func (m *Mirror) Fetch(ctx context.Context, name string, choose Chooser, keep []int64) error {
	return m.withChoice(ctx, name, choose, func(listed *model, wanted []int64) error {
		keep := slices.DeleteFunc(slices.Clone(keep), func(v int64) bool { return slices.Contains(wanted, v) || !slices.Contains(listed.versions, v) })
		err := m.sync(ctx, m.models, goal{name, listed.pick(isNeededBy(wanted)), wanted, keep, slices.Concat(listed.versions, wanted)})
		if err == nil {
			touch(filepath.Join(m.models.records, name))
		}
		held, _ := m.models.read(name)
		bytes := held.size() + m.models.stagedSize(name)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.usage[name] = usage{bytes, time.Now()}
		return err
	})
}

func (m *Mirror) withChoice(ctx context.Context, name string, choose Chooser, act func(*model, []int64) error) error {
	for restarts := 0; ; restarts++ {
		listed, found := m.modelNamed(name)
		if !found {
			return infer.Errorf(infer.NotFound, "%s no longer has the model", m.URL())
		}
		err := m.sync(ctx, m.outlines, goal{model: name, files: listed.pick(isConfig)})
		if err == nil {
			outline := m.outlines.path(name, "")
			wanted, refusal := choose(outline, slices.Clone(listed.versions))
			if refusal != nil {
				return m.reword(refusal, outline, name)
			}
			err = act(listed, wanted)
		}
		if errors.Is(err, bucket.ErrChanged) && restarts < maxRestarts {
			m.log.Info("starting a download again", "model", name, "reason", err)
			if err = m.RefreshModel(ctx, name); err == nil {
				continue
			}
		}
		if err == nil {
			return nil
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		if !errors.Is(err, bucket.ErrCorrupt) {
			m.failed[name] = true
		}
		return infer.Errorf(infer.Unavailable, "%w", err)
	}
}

// Reword makes an error about a model's folder name the files in the store, where they can be mended.
func (m *Mirror) Reword(err error, name string) error {
	return m.reword(err, m.Place(name).Dir, name)
}

func (m *Mirror) reword(err error, dir, name string) error {
	return infer.Errorf(infer.CodeOf(err), "%s", strings.ReplaceAll(err.Error(), dir, m.URL()+"/"+name))
}

func isConfig(key string) bool {
	return key == repository.ConfigFile || path.Dir(key) == "configs" && path.Ext(key) == ".pbtxt"
}

// isNeededBy matches the files of some versions, and those that belong to none.
func isNeededBy(versions []int64) func(key string) bool {
	return func(key string) bool {
		version, ok := repository.VersionOf(key)
		return !ok || slices.Contains(versions, version)
	}
}

// A goal is what a model's folder should be.
type goal struct {
	model string
	files []bucket.Object
	// wanted are the versions that files has, keep those to leave alone, and folders all that exist.
	wanted, keep, folders []int64
}

func (t tree) missing(model string, held record, files []bucket.Object) []bucket.Object {
	return slices.DeleteFunc(slices.Clone(files), func(o bucket.Object) bool { return held.has(o, t.path(model, o.Key)) })
}

// sync touches no file that is up to date, so that stamps and snapshots' keys stay as they are.
func (m *Mirror) sync(ctx context.Context, t tree, g goal) error {
	held, found := t.read(g.model)
	next := record{Versions: g.wanted, Files: map[string]file{}}
	for key, f := range held.Files {
		if version, ok := repository.VersionOf(key); ok && slices.Contains(g.keep, version) {
			next.Files[key] = f
		}
	}
	for _, o := range g.files {
		next.Files[o.Key] = held.Files[o.Key]
	}
	missing := t.missing(g.model, held, g.files)
	if found && len(missing) == 0 && maps.Equal(held.Files, next.Files) && slices.Equal(held.Versions, next.Versions) {
		return t.setFolders(g)
	}

	staging := filepath.Join(t.staging, g.model)
	staged, err := m.stage(ctx, t, g.model, missing)
	if err == nil {
		if !found {
			_ = os.RemoveAll(t.path(g.model, "")) // nothing says what is in it
		}
		err = t.commit(g, held, next, staged)
	}
	if err == nil || isFull(err) {
		_ = os.RemoveAll(staging) // otherwise the next try has use for what is there
	}
	if isFull(err) {
		err = fmt.Errorf("the disk of %s is full; free some space, or name another with --download-dir: %w", infer.Quote(m.slot), err)
	}
	return err
}

// commit moves the staged files, which are by key, into place, and adds them to next.
func (t tree) commit(g goal, held, next record, staged map[string]stagedFile) error {
	for key, s := range staged {
		next.Files[key] = s.file
	}
	// If the process dies halfway, this tells the next one of every file that may be there.
	either := record{Files: maps.Clone(next.Files)}
	for key, f := range held.Files {
		if _, stays := next.Files[key]; !stays {
			either.Files[key] = f
		}
	}
	if err := t.write(g.model, either); err != nil {
		return err
	}
	for key := range held.Files {
		if _, stays := next.Files[key]; stays {
			continue
		}
		if err := os.RemoveAll(t.path(g.model, key)); err != nil {
			return err
		}
		for dir := path.Dir(key); dir != "." && os.Remove(t.path(g.model, dir)) == nil; {
			dir = path.Dir(dir)
		}
	}
	for key, s := range staged {
		target := t.path(g.model, key)
		if info, err := os.Lstat(target); err == nil && info.IsDir() {
			_ = os.RemoveAll(target) // it was a folder, and the model left something in it
		}
		if err := move(s.path, target); err != nil {
			return err
		}
	}
	if err := t.setFolders(g); err != nil {
		return err
	}
	return t.write(g.model, next)
}

// setFolders gives a model a folder for each of its versions, and for no other.
func (t tree) setFolders(g goal) error {
	dir := t.path(g.model, "")
	entries, _ := os.ReadDir(dir) // it may be new
	present := map[int64]bool{}
	err := os.MkdirAll(dir, 0o755)
	for _, entry := range entries {
		if version, ok := repository.VersionOf(entry.Name() + "/"); ok && entry.IsDir() {
			if present[version] = true; !slices.Contains(g.folders, version) {
				err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
			}
		}
	}
	for _, version := range g.folders {
		if !present[version] {
			err = errors.Join(err, os.MkdirAll(filepath.Join(dir, strconv.FormatInt(version, 10)), 0o755))
		}
	}
	return err
}
