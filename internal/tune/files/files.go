// Package files copies models' folders.
package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Fill gives to all of from's files and folders that it lacks, each file by place. It
// follows links, so that nothing written under to can reach from.
func Fill(to, from string, place func(to, from string, info fs.FileInfo) error, above ...fs.FileInfo) error {
	info, err := os.Stat(from)
	switch {
	case err != nil && len(above) > 0 && IsLink(from):
		return nil // it leads nowhere
	case err != nil:
		return err
	case info.Mode().IsRegular():
		if _, err := os.Lstat(to); err == nil {
			return nil
		}
		return place(to, from, info)
	case !info.IsDir(), slices.ContainsFunc(above, func(dir fs.FileInfo) bool { return os.SameFile(dir, info) }):
		return nil
	}
	entries, err := os.ReadDir(from)
	if err := errors.Join(err, os.MkdirAll(to, info.Mode().Perm()|0o700)); err != nil {
		return err
	}
	for _, entry := range entries {
		if name := entry.Name(); name != "__pycache__" && name != ".git" {
			if err := Fill(filepath.Join(to, name), filepath.Join(from, name), place, append(above, info)...); err != nil {
				return err
			}
		}
	}
	return nil
}

// IsLink reports whether a path is a symbolic link.
func IsLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

// Copy shares the file's blocks where the file system can.
func Copy(to, from string, info fs.FileInfo) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm()|0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	return errors.Join(err, file.Close(), os.Chtimes(to, info.ModTime(), info.ModTime()))
}

// Link is only for files that are the run's own.
func Link(to, from string, info fs.FileInfo) error {
	if os.Link(from, to) == nil {
		return nil
	}
	return Copy(to, from, info)
}

// EmptyDir makes a folder with nothing in it.
func EmptyDir(dir string) error { return errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o755)) }
