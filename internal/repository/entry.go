package repository

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"neso/internal/infer"
)

// An entry is an item of a folder, seen through any symbolic link.
type entry struct {
	name, path string
	isDir      bool
	broken     error // why the link cannot be followed
}

func list(dir string) ([]entry, error) {
	items, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	entries := make([]entry, len(items))
	for i, item := range items {
		e := entry{name: item.Name(), path: filepath.Join(dir, item.Name()), isDir: item.IsDir()}
		if item.Type()&fs.ModeSymlink != 0 {
			var info fs.FileInfo
			if info, e.broken = os.Stat(e.path); e.broken == nil {
				e.isDir = info.IsDir()
			}
		}
		entries[i] = e
	}
	return entries, nil
}

// whyUnreadable turns the error from opening path into the rest of a sentence
// about it.
func whyUnreadable(path string, err error) string {
	if errors.Is(err, fs.ErrNotExist) {
		if target, err := os.Readlink(path); err == nil {
			return "is a symbolic link to " + infer.Quote(target) + ", which does not exist; mount or copy the target too"
		}
		return "does not exist"
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return "cannot be read: " + err.Error()
}

func unreadable(path string, err error) error {
	return infer.Invalidf("%s %s", infer.Quote(path), whyUnreadable(path, err))
}
