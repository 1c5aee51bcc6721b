package python

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"neso/internal/runtimes"
	embedded "neso/python"
)

// A library is the embedded Python package, written out where workers can import it.
type library struct {
	mu        sync.Mutex
	temporary string // its folder, if the cache could not take it
}

var libraryKey = sync.OnceValue(func() string {
	hash := sha256.New()
	// Embedded files cannot fail to be read, and a folder reads as nothing.
	_ = fs.WalkDir(embedded.Files, ".", func(path string, _ fs.DirEntry, _ error) error {
		content, _ := embedded.Files.ReadFile(path)
		fmt.Fprintf(hash, "%q %d %s", path, len(content), content)
		return nil
	})
	return string(hash.Sum(nil))
})

func (l *library) extract(ctx context.Context, finder *runtimes.Finder) (string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.temporary != "" {
		return l.temporary, nil
	}
	write := func(dir string) error { return os.CopyFS(dir, embedded.Files) }
	if folder, err := finder.Folder("worker", libraryKey(), "the Python worker"); err == nil {
		if dir, err := folder.Fill(ctx, write); err == nil || ctx.Err() != nil {
			return dir, err
		}
	}
	// A container's home is often read-only, and with --python nothing else needs it.
	dir, err := os.MkdirTemp("", "neso-worker-")
	if err != nil {
		return "", err
	}
	if err := write(dir); err != nil {
		_ = os.RemoveAll(dir)
		return "", err
	}
	l.temporary = dir
	return dir, nil
}

func (l *library) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.temporary != "" {
		_ = os.RemoveAll(l.temporary)
	}
}
