package repository

import (
	"context"
	"crypto/md5"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"sync"

	"neso/internal/infer"
)

// digestChunk is how much is read between two looks at the context.
const digestChunk = 8 << 20

// Digests reads files' checksums, and remembers each until its file changes, so that
// a wake does not read all of a model. The zero value is ready for use.
type Digests struct {
	mu    sync.Mutex
	known map[string]digest // by path
}

type digest struct{ state, sum string }

// MD5 returns a file's digest in lower-case hexadecimal.
func (d *Digests) MD5(ctx context.Context, path string) (string, error) {
	state, err := stateOfRegular(path)
	if err != nil {
		return "", err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if known := d.known[path]; known.state == state {
		return known.sum, nil
	}
	sum, err := sumFile(ctx, path, md5.New())
	if err != nil {
		return "", err
	}
	if after, _ := stateOfRegular(path); after != state {
		return "", fmt.Errorf("%s changed while it was being read; load the model again once it is whole", infer.Quote(path))
	}
	if d.known == nil {
		d.known = map[string]digest{}
	}
	d.known[path] = digest{state, sum}
	return sum, nil
}

// stateOfRegular changes when the file is written or replaced. It refuses anything
// else, as a pipe or a device may never end.
func stateOfRegular(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", unreadable(path, err)
	}
	if !info.Mode().IsRegular() {
		return "", infer.Invalidf("%s is not a regular file; give each file its own checksum", infer.Quote(path))
	}
	return fmt.Sprintln(info.Size(), info.ModTime().UnixNano(), identity(info)), nil
}

func sumFile(ctx context.Context, path string, hash hash.Hash) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", unreadable(path, err)
	}
	defer file.Close()
	for ctx.Err() == nil {
		if _, err := io.CopyN(hash, file, digestChunk); errors.Is(err, io.EOF) {
			return hex.EncodeToString(hash.Sum(nil)), nil
		} else if err != nil {
			return "", unreadable(path, err)
		}
	}
	return "", ctx.Err()
}
