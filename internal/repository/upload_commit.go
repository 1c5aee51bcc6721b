package repository

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"neso/internal/infer"
)

// Commit moves the upload into the repository as a version, or with infer.Latest
// as the next one. It replaces nothing: the versions that are there rely on the
// model's files, and a rollback may need them.
func (u *Upload) Commit(version int64) (int64, error) {
	if version == infer.Latest {
		onDisk, _, _ := Versions(u.model.Dir) // a new model has none
		if version = slices.Max(append(onDisk, 0)) + 1; version < 0 {
			return 0, infer.Invalidf("model %s has the highest version that there can be; push a lower number", infer.Quote(u.model.Name))
		}
	}
	if err := CheckFree(u.model, version); err != nil {
		return 0, err
	}
	if err := u.place(version); err != nil {
		return 0, errors.Join(fmt.Errorf("model %s: %w", infer.Quote(u.model.Name), err), u.Revert())
	}
	return version, nil
}

func (u *Upload) place(version int64) error {
	for _, name := range u.extras {
		isNew, err := u.isNew(name)
		if isNew {
			err = u.move(filepath.Join(u.staging, ArchiveModelDir, name), filepath.Join(u.model.Dir, name))
		}
		if err != nil {
			return err
		}
	}
	return u.move(filepath.Join(u.staging, ArchiveVersionDir), VersionDir(u.model.Dir, version))
}

// isNew reports whether the model lacks one of the extras, and fails if it has another by that name.
func (u *Upload) isNew(name string) (bool, error) {
	target := filepath.Join(u.model.Dir, name)
	if _, err := os.Lstat(target); errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	if !sameContent(filepath.Join(u.staging, ArchiveModelDir, name), target) {
		return false, infer.Errorf(infer.AlreadyExists, "it already has a different %s, which a push does not replace; leave it out, or edit it in the repository", infer.Quote(name))
	}
	return false, nil
}

// CheckFree fails if a push could not take that version number.
func CheckFree(model Model, version int64) error {
	if _, err := os.Lstat(VersionDir(model.Dir, version)); err == nil && version != infer.Latest {
		return infer.Errorf(infer.AlreadyExists, "model %s: version %d exists; push another number, or none for the next", infer.Quote(model.Name), version)
	}
	return nil
}

func (u *Upload) makeFolder(dir string) error {
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := u.makeFolder(filepath.Dir(dir)); err != nil {
		return err
	}
	u.folders = append(u.folders, dir)
	return os.MkdirAll(dir, 0o755)
}

func (u *Upload) move(staged, target string) error {
	if err := u.makeFolder(filepath.Dir(target)); err != nil {
		return err
	}
	if err := os.Rename(staged, target); err != nil {
		return err
	}
	u.placed = append(u.placed, target)
	dir, err := os.Open(filepath.Dir(target))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func sameContent(a, b string) bool {
	first, errA := ReadFile(a, maxModelFileSize)
	second, errB := ReadFile(b, maxModelFileSize)
	return errA == nil && errB == nil && bytes.Equal(first, second)
}

// Revert takes out of the repository all that Commit put in.
func (u *Upload) Revert() error {
	var errs []error
	for _, added := range slices.Backward(u.placed) {
		errs = append(errs, os.RemoveAll(added))
	}
	for _, dir := range slices.Backward(u.folders) {
		_ = os.Remove(dir) // it stays if someone else has put something in it since
	}
	u.placed, u.folders = nil, nil
	return errors.Join(errs...)
}
