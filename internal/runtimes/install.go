package runtimes

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const lockRetry = 50 * time.Millisecond

// install fills the slot as a transaction: under a lock, in a staging folder, and
// committed by one rename. A process that is killed leaves only its staging
// folder, which the next install sweeps up.
func (s slot) install(ctx context.Context, p progress) error {
	unlock, err := lock(ctx, s.dir, s.String(), p)
	if err != nil {
		return err
	}
	defer unlock()
	if s.installed() {
		return nil
	}

	staging, err := newStaging(s.dir + ".staging-")
	if err != nil {
		return unwritable(err)
	}
	defer func() { _ = os.RemoveAll(staging) }()

	fill := s.unpackWheel
	if s.Source != nil {
		fill = s.build
	} else if s.embedded {
		fill = s.compileHost
	}
	files := filepath.Join(staging, "files")
	if err := fill(ctx, staging, files, p); err != nil {
		return err
	}
	// Anything in the slot now is a damaged install.
	if err := os.RemoveAll(s.dir); err != nil {
		return unwritable(err)
	}
	if err := os.Rename(files, s.dir); err != nil {
		return unwritable(err)
	}
	p.say("Installed %s", s.Release)
	return nil
}

func unwritable(err error) error {
	return fmt.Errorf("%w; choose another folder with --runtime-dir", err)
}

func lock(ctx context.Context, dir, what string, p progress) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return nil, unwritable(err)
	}
	lock := flock.New(dir+".lock", flock.SetPermissions(0o644))
	held, err := lock.TryLock()
	if err != nil {
		return nil, unwritable(err)
	}
	if !held {
		p.say("Waiting for another install of %s", what)
		if _, err := lock.TryLockContext(ctx, lockRetry); err != nil {
			return nil, err
		}
	}
	return func() { _ = lock.Unlock() }, nil
}

// newStaging needs the lock. Each folder has a new name, because the pip of a
// killed install may still be writing to the old one.
func newStaging(pathPrefix string) (string, error) {
	parent, prefix := filepath.Dir(pathPrefix), filepath.Base(pathPrefix)
	entries, err := os.ReadDir(parent)
	if err != nil {
		return "", err
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			_ = os.RemoveAll(filepath.Join(parent, entry.Name()))
		}
	}
	return os.MkdirTemp(parent, prefix)
}

func (s slot) unpackWheel(ctx context.Context, staging, dir string, p progress) error {
	p.say("Installing %s (%.0f MB) in %s", s.Release, float64(s.downloadSize())/1e6, s.root)
	archive, err := s.download(ctx, staging, s.wheel.pin(s.Name, s.Version), p)
	if err != nil {
		return err
	}
	contents, err := zip.OpenReader(archive)
	if err != nil {
		return err
	}
	defer contents.Close()
	for _, member := range slices.Concat([]string{s.Library}, s.Extras, s.wheel.Bundled) {
		if err := keep(contents, member, dir); err != nil {
			return fmt.Errorf("unpacking %s: %w", member, err)
		}
	}
	if len(s.Companions) > 0 {
		return s.addCompanions(ctx, staging, dir, p)
	}
	return nil
}

// keep copies a file into dir, under its base name, and syncs it.
func keep(contents fs.FS, member, dir string) error {
	from, err := contents.Open(member)
	if err != nil {
		return err
	}
	defer from.Close()
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return unwritable(err)
	}
	to, err := os.Create(filepath.Join(dir, path.Base(member)))
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Sync(), to.Close())
}
