package repository

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"neso/internal/infer"
)

// WriteScratch makes a repository of one model in the system's temporary folder,
// from a load call's files. The caller removes Model.Repository.
func WriteScratch(name string, files map[string][]byte) (Model, error) {
	root, err := os.MkdirTemp("", "neso-load-")
	if err != nil {
		return Model{}, err
	}
	model := Place(root, name)
	for path, content := range files {
		if err := writeInside(model.Dir, path, bytes.NewReader(content)); err != nil {
			_ = os.RemoveAll(root)
			return Model{}, err
		}
	}
	return model, nil
}

// writeInside creates a file at a path that a client chose. dir holds only what
// this wrote, so there is no link to lead it elsewhere.
func writeInside(dir, path string, content io.Reader) error {
	if !filepath.IsLocal(path) {
		return infer.Invalidf("the file name %s leads out of the model's folder", infer.Quote(path))
	}
	target := filepath.Join(dir, path)
	err := os.MkdirAll(filepath.Dir(target), 0o755)
	var file *os.File
	if err == nil {
		file, err = os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	}
	if isBadName(err) {
		return infer.Invalidf("the file name %s is given twice, is also a folder's, or is not one that a file can have", infer.Quote(path))
	} else if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	return file.Sync()
}

func isBadName(err error) bool {
	return slices.ContainsFunc([]error{fs.ErrExist, syscall.ENOTDIR, syscall.EISDIR, syscall.ENAMETOOLONG, syscall.EINVAL},
		func(kind error) bool { return errors.Is(err, kind) })
}
