package repository

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// HashVersion covers the files that StampVersion does, by their names and contents,
// so it is equal for copies on two machines. It reads them all.
func HashVersion(ctx context.Context, modelDir string, version int64) (sum [sha256.Size]byte, err error) {
	hash := sha256.New()
	prefix := len(filepath.Clean(modelDir))
	walk(modelDir, readableBy(version), maxDepth, func(e entry) {
		if err == nil && !e.isDir {
			var contents string
			contents, err = hashContents(ctx, e.path)
			fmt.Fprintf(hash, "%q%s\n", e.path[prefix:], contents)
		}
	})
	return [sha256.Size]byte(hash.Sum(nil)), err
}

// hashContents returns "" for what has none, such as a pipe or a broken link.
func hashContents(ctx context.Context, path string) (string, error) {
	if info, _ := os.Stat(path); info == nil || !info.Mode().IsRegular() {
		return "", nil
	}
	return sumFile(ctx, path, sha256.New())
}
