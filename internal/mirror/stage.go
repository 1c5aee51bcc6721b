package mirror

import (
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"neso/internal/bucket"
	"neso/internal/infer"
)

const filesAtOnce = 16

// A stagedFile is whole, checked and on the disk.
type stagedFile struct {
	path string
	file file
}

// stagedName is that of one version of an object, once it is whole.
func stagedName(o bucket.Object) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q%q%d", o.Key, o.Version, o.Size)))
}

// stage gathers objects out of the model's sight, and returns them by key. It takes those
// that an earlier try finished, then those that the cache has elsewhere, and downloads the rest.
func (m *Mirror) stage(ctx context.Context, t tree, model string, objects []bucket.Object) (map[string]stagedFile, error) {
	dir := filepath.Join(t.staging, model)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	pending := map[string]int64{}
	for _, o := range objects {
		pending[stagedName(o)] = o.Size
	}
	leftovers, _ := os.ReadDir(dir) // a failure shows below
	for _, entry := range leftovers {
		if _, useful := pending[entry.Name()]; !useful {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
		delete(pending, entry.Name())
	}
	var size int64
	for _, bytes := range pending {
		size += bytes
	}
	if t == m.models && size > 0 {
		m.makeRoom(model, size)
		// Asked first, as reserving too much would fill the disk for a moment.
		if free := freeSpace(dir); size > free {
			return nil, fmt.Errorf("the model needs %d more bytes, and %d are free: %w", size, free, syscall.ENOSPC)
		}
		m.log.Info("fetching", "model", model, "files", len(pending), "bytes", size)
	}

	began, sources := time.Now(), m.sourcesOf(model)
	var mu sync.Mutex
	staged := map[string]stagedFile{}
	files, ctx := errgroup.WithContext(ctx)
	files.SetLimit(filesAtOnce)
	for _, o := range objects {
		files.Go(func() error {
			path := filepath.Join(dir, stagedName(o))
			if _, isPending := pending[stagedName(o)]; isPending {
				if err := m.obtain(ctx, model, o, path, sources); err != nil {
					return err
				}
			}
			info, err := os.Stat(path)
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				staged[o.Key] = stagedFile{path, fileOf(o, info)}
			}
			return err
		})
	}
	err := files.Wait()
	if err == nil && t == m.models && size > 0 {
		m.log.Info("fetched", "model", model, "took", time.Since(began).Round(time.Millisecond).String())
	}
	return staged, err
}

// A source is another copy of a model in the cache.
type source struct {
	dir  string
	held record
}

func (m *Mirror) sourcesOf(model string) (sources []source) {
	for _, t := range append(m.everySlot(), m.outlines) {
		if held, found := t.read(model); found {
			sources = append(sources, source{t.path(model, ""), held})
		}
	}
	return sources
}

func (m *Mirror) obtain(ctx context.Context, model string, o bucket.Object, path string, sources []source) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, s := range sources {
		if from := filepath.Join(s.dir, o.Key); s.held.has(o, from) && create(path, func(to *os.File) error { return copyHeld(to, from, o, s.held) }) == nil {
			return nil
		}
	}
	o.Key = model + "/" + o.Key
	download := func(to *os.File) error {
		if err := reserve(to, o.Size); err != nil {
			return fmt.Errorf("%s needs %d bytes: %w", infer.Quote(o.Key), o.Size, err)
		}
		err := m.bucket.Download(ctx, o, to)
		if err == nil {
			m.downloaded.Add(o.Size)
		}
		return err
	}
	if !o.Gzip {
		return create(path, download)
	}
	packed := path + ".gz"
	defer os.Remove(packed)
	if err := create(packed, download); err != nil {
		return err
	}
	if err := create(path, func(to *os.File) error { return expand(to, packed) }); err != nil {
		return fmt.Errorf("cannot expand %s, whose Content-Encoding is gzip: %w", infer.Quote(o.Key), err)
	}
	return nil
}

// create makes a file appear only once it is whole.
func create(path string, fill func(*os.File) error) error {
	to, err := os.OpenFile(path+".part", os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	if err = fill(to); err == nil {
		err = to.Sync()
	}
	if closing := to.Close(); err == nil {
		err = closing
	}
	if err != nil {
		_ = os.Remove(to.Name())
		return err
	}
	return os.Rename(to.Name(), path)
}

// copyHeld copies, and does not link: a link would change the file's ctime under the server that has it loaded.
func copyHeld(to *os.File, path string, o bucket.Object, held record) error {
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer from.Close()
	if _, err := io.Copy(to, from); err != nil {
		return err
	}
	info, err := from.Stat()
	if err == nil && held.Files[o.Key] != fileOf(o, info) {
		return bucket.ErrChanged
	}
	return err
}

func expand(to io.Writer, path string) error {
	packed, err := os.Open(path)
	if err != nil {
		return err
	}
	defer packed.Close()
	contents, err := gzip.NewReader(packed)
	if err == nil {
		_, err = io.Copy(to, contents)
	}
	return err
}
