package repository

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"neso/internal/infer"
)

const lfsPointerPrefix = "version https://git-lfs.github.com/spec/"

// CheckArtifact reports why a model's file or folder cannot be what it should,
// in better words than a runtime would find.
func CheckArtifact(path string) error {
	size, err := sizeIfUsable(path)
	if _, linkErr := os.Lstat(path); errors.Is(linkErr, fs.ErrNotExist) {
		return infer.Invalidf("%s does not exist%s", infer.Quote(path), missingFileFix(path))
	}
	if err == nil && size == 0 {
		return infer.Invalidf("%s is empty; copy or download it again", infer.Quote(path))
	}
	return err
}

// ReadFile returns the contents of a regular file of at most limit bytes, and
// refuses what CheckArtifact refuses, except that the file may be empty.
func ReadFile(path string, limit int64) ([]byte, error) {
	size, err := sizeIfUsable(path)
	switch {
	case err != nil:
		return nil, err
	case size == sizeOfFolder:
		return nil, infer.Invalidf("%s is a folder, where a file is expected", infer.Quote(path))
	case size > limit:
		return nil, infer.Invalidf("%s has %d bytes, above the limit of %d for such a file", infer.Quote(path), size, limit)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, unreadable(path, err)
	}
	return data, nil
}

const sizeOfFolder = -1

// sizeIfUsable fails unless path is a folder, or a file that is readable and no Git LFS pointer.
func sizeIfUsable(path string) (size int64, err error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return 0, unreadable(path, err)
	case info.IsDir():
		return sizeOfFolder, nil
	case !info.Mode().IsRegular():
		// Opening a named pipe would block for ever.
		return 0, infer.Invalidf("%s is not a regular file", infer.Quote(path))
	}
	file, err := os.Open(path)
	if err != nil {
		return 0, unreadable(path, err)
	}
	defer func() { _ = file.Close() }()
	head, err := io.ReadAll(io.LimitReader(file, int64(len(lfsPointerPrefix))))
	if err != nil {
		return 0, unreadable(path, err)
	}
	if bytes.Equal(head, []byte(lfsPointerPrefix)) {
		return 0, infer.Invalidf("%s is a Git LFS pointer, not the file itself; run 'git lfs install' and 'git lfs pull' in its repository", infer.Quote(path))
	}
	return info.Size(), nil
}

// missingFileFix looks beside a missing file for what was meant.
func missingFileFix(path string) string {
	entries, err := list(filepath.Dir(path))
	if err != nil {
		return ""
	}
	var all, alike []string
	for _, e := range entries {
		if isHousekeeping(e.name) {
			continue
		}
		all = append(all, e.name)
		if strings.EqualFold(filepath.Ext(e.name), filepath.Ext(path)) {
			alike = append(alike, e.name)
		} else if _, err := os.Stat(filepath.Join(e.path, filepath.Base(path))); err == nil {
			alike = append(alike, filepath.Join(e.name, filepath.Base(path)))
		}
	}
	switch {
	case len(all) == 0:
		return ", and its folder is empty"
	case len(alike) == 0:
		return "; its folder holds " + QuoteNames(all)
	case len(alike) == 1:
		return "; rename " + infer.Quote(alike[0]) + ", or set default_model_filename to " + infer.Quote(alike[0]) + " in " + ConfigFile
	default:
		return "; set default_model_filename in " + ConfigFile + " to one of " + QuoteNames(alike)
	}
}

// QuoteNames lists names in a message, up to a readable number.
func QuoteNames(names []string) string {
	const limit = 16
	var quoted []string
	for _, name := range names[:min(len(names), limit)] {
		quoted = append(quoted, infer.Quote(name))
	}
	if len(names) > limit {
		quoted = append(quoted, "...")
	}
	return strings.Join(quoted, ", ")
}
