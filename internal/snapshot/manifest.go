package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// The parts of an entry. Without its manifest, an entry is only waiting to be deleted.
const (
	manifestFile = "manifest.json"
	filesDir     = "files"
)

// maxEntrySize keeps the sums of sizes, by which the store is pruned, from overflowing.
const maxEntrySize = 1 << 48

// A Label says which model version an entry was built for. Others may share it.
type Label struct {
	Model   string `json:"model"`
	Version int64  `json:"version"`
	// Key is set if the model's own code named the entry, so that only running it tells
	// whether the entry is still needed.
	Key *string `json:"key,omitempty"`
}

type manifest struct {
	Format int    `json:"format"`
	Digest string `json:"digest"`
	Label
	Built time.Time         `json:"built"`
	Facts map[string]string `json:"facts"`
	Files []File            `json:"files"`
}

// A File is one of an entry's files as it was committed.
type File struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	CRC32C uint32 `json:"crc32c"`
}

func totalSize(files []File) (size int64) {
	for _, file := range files {
		size += file.Size
	}
	return size
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrDamaged, fmt.Errorf(format, args...))
}

// readFailure blames the entry, unless the trouble is this process's own.
func readFailure(err error) error {
	for _, ours := range []error{syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, fs.ErrPermission, context.Canceled, context.DeadlineExceeded} {
		if errors.Is(err, ours) {
			return err
		}
	}
	return damaged("%w", err)
}

// readManifest returns ErrMiss for an entry that has been set aside.
func readManifest(entry, digest string) (*manifest, error) {
	text, err := os.ReadFile(filepath.Join(entry, manifestFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrMiss
	}
	if err != nil {
		return nil, readFailure(err)
	}
	var m manifest
	switch err := json.Unmarshal(text, &m); {
	case err != nil:
		return nil, damaged("%s: %w", manifestFile, err)
	case m.Format != format:
		return nil, damaged("its format is %d, not %d", m.Format, format)
	case m.Digest != digest:
		return nil, damaged("it was built from another model")
	case len(m.Files) == 0:
		return nil, damaged("%s lists no files", manifestFile)
	}
	room := int64(maxEntrySize)
	for _, file := range m.Files {
		if !filepath.IsLocal(file.Name) {
			return nil, damaged("%s lists %q, which is outside it", manifestFile, file.Name)
		}
		if file.Size < 0 || file.Size > room {
			return nil, damaged("%s gives %q a size of %d", manifestFile, file.Name, file.Size)
		}
		room -= file.Size
	}
	return &m, nil
}

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// checksum reads rather than maps, so that a file cut short is an error and not a signal.
func checksum(ctx context.Context, f *os.File) (sum uint32, size int64, err error) {
	buffer, _ := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	table := crc32.MakeTable(crc32.Castagnoli)
	for ctx.Err() == nil {
		n, err := f.Read(buffer[:])
		sum, size = crc32.Update(sum, table, buffer[:n]), size+int64(n)
		if err == io.EOF {
			return sum, size, nil
		}
		if err != nil {
			return 0, 0, err
		}
	}
	return 0, 0, ctx.Err()
}

// VerifyFiles reads files in an entry's Dir, and returns ErrDamaged if one has changed.
func VerifyFiles(ctx context.Context, dir string, files []File) error {
	for _, file := range files {
		f, err := os.Open(filepath.Join(dir, file.Name))
		if err != nil {
			return readFailure(err)
		}
		sum, size, err := checksum(ctx, f)
		_ = f.Close()
		if err != nil {
			return readFailure(err)
		}
		if sum != file.CRC32C || size != file.Size {
			return damaged("%s does not match its checksum", file.Name)
		}
	}
	return nil
}

// seal makes what a backend wrote in an entry read-only and durable, and adds the manifest.
func (m *manifest) seal(ctx context.Context, entry string) error {
	root := filepath.Join(entry, filesDir)
	err := filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir():
			return errors.Join(os.Chmod(path, 0o700), syncDir(path))
		case !d.Type().IsRegular():
			return fmt.Errorf("%s is not a regular file", path)
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		sum, size, err := checksum(ctx, f)
		m.Files = append(m.Files, File{Name: path[len(root)+1:], Size: size, CRC32C: sum})
		return errors.Join(err, f.Chmod(0o400), f.Sync())
	})
	if err != nil {
		return err
	}
	if len(m.Files) == 0 {
		return errors.New("the backend wrote no files")
	}
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	f, err := os.OpenFile(filepath.Join(entry, manifestFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return err
	}
	_, err = f.Write(append(text, '\n'))
	return errors.Join(err, f.Sync(), f.Close(), syncDir(entry))
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}
