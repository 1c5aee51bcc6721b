package runtimes

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// A Folder is a place in the cache that is filled once and then shared.
type Folder struct {
	path     string // of a link to the contents, which exists once they are whole
	what     string
	progress progress
}

// Folder returns the place for contents of a kind that depend only on key. what
// names them in messages.
func (f *Finder) Folder(kind, key, what string) (Folder, error) {
	root, err := f.root()
	sum := sha256.Sum256([]byte(key))
	return Folder{filepath.Join(root, layout, fmt.Sprintf("%s-%x", kind, sum[:10])), what, newProgress(f.Progress)}, err
}

// Find returns the folder's path, if it has been filled.
func (f Folder) Find() (dir string, ok bool) {
	dir, err := filepath.EvalSymlinks(f.path)
	return dir, err == nil
}

// Fill returns the folder's path, calling fill under a lock if nobody has yet.
// Python environments record where they were made, so fill works in the final
// place, and the commit is a link to it.
func (f Folder) Fill(ctx context.Context, fill func(dir string) error) (string, error) {
	if dir, ok := f.Find(); ok {
		return dir, nil
	}
	unlock, err := lock(ctx, f.path, f.what, f.progress)
	if err != nil {
		return "", err
	}
	defer unlock()
	if dir, ok := f.Find(); ok {
		return dir, nil
	}
	_ = os.Remove(f.path) // a link to contents that have been deleted
	dir, err := newStaging(f.path + ".files-")
	if err != nil {
		return "", unwritable(err)
	}
	if err = fill(dir); err == nil {
		err = f.commit(dir)
	}
	if err != nil {
		_ = os.RemoveAll(dir)
		return "", err
	}
	return filepath.EvalSymlinks(f.path)
}

func (f Folder) commit(dir string) error {
	// An image may be built by one user and run by another.
	if err := os.Chmod(dir, 0o755); err != nil {
		return unwritable(err)
	}
	if err := syncTree(dir); err != nil {
		return unwritable(err)
	}
	if err := os.Symlink(filepath.Base(dir), f.path); err != nil {
		return unwritable(err)
	}
	return nil
}
