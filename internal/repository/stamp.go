package repository

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
)

// A Stamp stands for the state of some files, without reading them. It changes
// when one is written, replaced, added or removed. What tools leave about, such
// as __pycache__, does not count.
type Stamp [sha256.Size]byte

// maxDepth ends a walk that symbolic links have made endless.
const maxDepth = 8

// StampModel covers a model's whole folder.
func StampModel(modelDir string) Stamp {
	return stamp(modelDir, func(entry) bool { return true })
}

// StampVersion covers what one version may read, other than its configuration:
// its own folder, and the model's files that belong to no version.
func StampVersion(modelDir string, version int64) Stamp {
	own := strconv.FormatInt(version, 10)
	return stamp(modelDir, func(e entry) bool {
		return e.name == own || !looksLikeVersion(e) && !isConfig(e.name) && e.name != "configs"
	})
}

func stamp(modelDir string, include func(entry) bool) Stamp {
	hash := sha256.New()
	walk(modelDir, include, maxDepth, func(e entry) { describe(hash, modelDir, e) })
	return Stamp(hash.Sum(nil))
}

// describe leaves out a folder's times, which change with what does not count.
func describe(out io.Writer, modelDir string, e entry) {
	fmt.Fprintf(out, "%q", e.path[len(filepath.Clean(modelDir)):])
	if e.isDir {
		return
	}
	if info, err := os.Stat(e.path); err == nil {
		fmt.Fprintln(out, info.Size(), info.ModTime().UnixNano(), identity(info))
	}
}

// Folders lists a model's folder and those within it, for watching.
func Folders(modelDir string) []string {
	folders := []string{modelDir}
	walk(modelDir, func(e entry) bool { return e.isDir }, maxDepth, func(e entry) {
		if e.isDir {
			folders = append(folders, e.path)
		}
	})
	return folders
}

// BeingWritten reports whether a process is known to have one of a model's files
// open for writing.
func BeingWritten(modelDir string) (open bool) {
	walk(modelDir, func(entry) bool { return true }, maxDepth, func(e entry) {
		open = open || !e.isDir && hasWriter(e.path)
	})
	return open
}

// walk visits the entries of dir that include picks, and all that lies below
// them. What cannot be listed is passed over: loading it reports why.
func walk(dir string, include func(entry) bool, depth int, visit func(entry)) {
	entries, _ := list(dir)
	for _, e := range entries {
		if isHousekeeping(e.name) || !include(e) {
			continue
		}
		visit(e)
		if e.isDir && depth > 1 {
			walk(e.path, func(entry) bool { return true }, depth-1, visit)
		}
	}
}
