package repository

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"neso/internal/infer"
)

// The two folders at the top of a pushed archive.
const (
	ArchiveVersionDir = "version" // becomes the version's folder
	ArchiveModelDir   = "model"   // files for the model's own folder, such as config.pbtxt
)

const (
	// stagingPrefix hides an upload from scans and stamps until it is whole.
	stagingPrefix = ".neso-upload-"
	// abandonedAfter is the age at which a staging folder must be a dead server's.
	abandonedAfter   = 24 * time.Hour
	maxUploadFiles   = 10_000
	maxModelFileSize = 1 << 30
)

// An Upload is a version that has been received, beside its model's folder.
type Upload struct {
	model   Model
	staging string
	extras  []string // the files under ArchiveModelDir, relative to it
	placed  []string // what Commit added to the repository, in order
	folders []string // those that it made to hold them
}

// Receive unpacks a tar archive out of sight, on the file system of the model's
// folder. Discard must follow.
func Receive(root, name string, archive io.Reader) (*Upload, error) {
	u := &Upload{model: Place(root, name)}
	if isHousekeeping(name) {
		return nil, infer.Errorf(infer.InvalidArgument, "a folder named %s would be skipped as a tool's leftover; choose another name", infer.Quote(name))
	}
	parent := u.model.Dir
	if _, err := os.Stat(parent); err != nil {
		parent = root
	}
	removeAbandoned(parent)
	var err error
	if u.staging, err = os.MkdirTemp(parent, stagingPrefix); err != nil {
		return nil, infer.Errorf(infer.Forbidden, "model %s: the server cannot write to its repository: %w; copy the version there by other means", infer.Quote(name), err)
	}
	if err := u.unpack(tar.NewReader(mustNotEnd{archive})); err != nil {
		u.Discard()
		return nil, fmt.Errorf("model %s: %w", infer.Quote(name), err)
	}
	return u, nil
}

// mustNotEnd makes an archive show its end marker. Without that, one that was cut
// between two files would pass for whole.
type mustNotEnd struct{ io.Reader }

func (r mustNotEnd) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func removeAbandoned(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), stagingPrefix) {
			continue
		}
		if info, err := e.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.RemoveAll(filepath.Join(dir, e.Name()))
		}
	}
}

func (u *Upload) unpack(archive *tar.Reader) error {
	const layout = "an archive holds plain files under '" + ArchiveVersionDir + "/', and may hold more under '" + ArchiveModelDir + "/'"
	hasVersion := false
	for count := 0; ; count++ {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF) && hasVersion:
			return nil
		case errors.Is(err, io.EOF):
			return infer.Errorf(infer.InvalidArgument, "the upload has no model file; %s", layout)
		case err != nil:
			return infer.Errorf(infer.InvalidArgument, "the upload is not a whole tar archive: %w", err)
		case count == maxUploadFiles:
			return infer.Errorf(infer.InvalidArgument, "the upload has more than %d entries", maxUploadFiles)
		case header.Typeflag == tar.TypeDir, header.Typeflag == tar.TypeXGlobalHeader:
			continue
		}
		name := path.Clean(header.Name)
		top, rest, _ := strings.Cut(name, "/")
		switch plain := header.Typeflag == tar.TypeReg && rest != ""; {
		case plain && top == ArchiveVersionDir:
			hasVersion = true
		case plain && top == ArchiveModelDir && !inVersionFolder(rest):
			u.extras = append(u.extras, rest)
		default:
			return infer.Errorf(infer.InvalidArgument, "the upload may not have %s; %s", infer.Quote(header.Name), layout)
		}
		if err := writeInside(u.staging, name, archive); errors.Is(err, io.ErrUnexpectedEOF) {
			return infer.Errorf(infer.InvalidArgument, "the upload is cut short in %s; push it again", infer.Quote(name))
		} else if err != nil {
			return err
		}
		// Commit looks again. Looking now may spare sending the weights.
		if top == ArchiveModelDir {
			if _, err := u.isNew(rest); err != nil {
				return err
			}
		}
	}
}

func inVersionFolder(relative string) bool {
	first, _, _ := strings.Cut(relative, "/")
	_, ok := parseVersion(first)
	return ok
}

// Commit moves the upload into the repository as a version, or with infer.Latest
// as the next one. It replaces nothing: the versions that are there rely on the
// model's files, and a rollback may need them.
func (u *Upload) Commit(version int64) (int64, error) {
	if version == infer.Latest {
		onDisk, _, _ := Versions(u.model.Dir) // a new model has none
		if version = slices.Max(append(onDisk, 0)) + 1; version < 0 {
			return 0, infer.Errorf(infer.InvalidArgument, "model %s has the highest version that there can be; push a lower number", infer.Quote(u.model.Name))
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
	return u.move(filepath.Join(u.staging, ArchiveVersionDir), versionDir(u.model, version))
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
	if _, err := os.Lstat(versionDir(model, version)); err == nil && version != infer.Latest {
		return infer.Errorf(infer.AlreadyExists, "model %s: version %d exists; push another number, or none for the next", infer.Quote(model.Name), version)
	}
	return nil
}

func versionDir(model Model, version int64) string {
	return filepath.Join(model.Dir, strconv.FormatInt(version, 10))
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

// Discard removes what is left of the upload outside the repository's sight.
func (u *Upload) Discard() { _ = os.RemoveAll(u.staging) }
