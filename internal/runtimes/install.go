package runtimes

import (
	"archive/zip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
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

	p.say("Installing %s (%.0f MB) in %s", s.release, float64(s.wheel.size)/1e6, s.root)
	stop := p.follow(s.wheel.size, func() int64 { return wheelBytes(staging) })
	archive, err := s.download(ctx, staging)
	stop(err == nil)
	if err != nil {
		return err
	}
	files := filepath.Join(staging, "files")
	if err := s.unpack(archive, files); err != nil {
		return err
	}
	// Anything in the slot now is a damaged install.
	if err := os.RemoveAll(s.dir); err != nil {
		return unwritable(err)
	}
	if err := os.Rename(files, s.dir); err != nil {
		return unwritable(err)
	}
	p.say("Installed %s", s.release)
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

// unpack checks the hash again, so that what we load does not rest on the user's
// pip, and copies out the files that we keep.
func (s slot) unpack(archive, dir string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	if err != nil {
		return err
	}
	if sum := hex.EncodeToString(hash.Sum(nil)); sum != s.wheel.sha256 {
		return fmt.Errorf("%s has SHA-256 %s, expected %s; check pip's index settings", filepath.Base(archive), sum, s.wheel.sha256)
	}
	contents, err := zip.NewReader(file, size)
	if err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return unwritable(err)
	}
	for _, member := range append([]string{s.library}, s.extras...) {
		if err := extract(contents, member, filepath.Join(dir, path.Base(member))); err != nil {
			return fmt.Errorf("unpacking %s: %w", member, err)
		}
	}
	return nil
}

func extract(contents fs.FS, member, target string) error {
	from, err := contents.Open(member)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	to, err := os.Create(target)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Sync(), to.Close())
}
