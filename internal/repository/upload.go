package repository

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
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
	if err := checkVisible(name); err != nil {
		return nil, err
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
			return infer.Invalidf("the upload has no model file; %s", layout)
		case err != nil:
			return infer.Invalidf("the upload is not a whole tar archive: %w", err)
		case count == maxUploadFiles:
			return infer.Invalidf("the upload has more than %d entries", maxUploadFiles)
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
			return infer.Invalidf("the upload may not have %s; %s", infer.Quote(header.Name), layout)
		}
		if err := writeInside(u.staging, name, archive); errors.Is(err, io.ErrUnexpectedEOF) {
			return infer.Invalidf("the upload is cut short in %s; push it again", infer.Quote(name))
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

// Discard removes what is left of the upload outside the repository's sight.
func (u *Upload) Discard() { _ = os.RemoveAll(u.staging) }
