package repository

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A Stamp stands for the state of some files, without reading them. It changes
// when one is written, replaced, added or removed. What tools leave about, such
// as __pycache__, does not count.
type Stamp [sha256.Size]byte

// maxDepth ends a walk that symbolic links have made endless.
const maxDepth = 8

// StampModel covers a model's whole folder.
func StampModel(modelDir string) Stamp {
	return stamp(modelDir, true, everything)
}

// StampVersion covers what one version may read, other than its configuration:
// its own folder, and the model's files that belong to no version.
func StampVersion(modelDir string, version int64) Stamp {
	return stamp(modelDir, true, readableBy(version))
}

func readableBy(version int64) func(entry) bool {
	own := strconv.FormatInt(version, 10)
	return func(e entry) bool {
		return e.name == own || !looksLikeVersion(e) && !looksStaged(e) && !isConfig(e.name) && e.name != "configs"
	}
}

// looksStaged reports whether a folder is named as a version on its way in would be.
func looksStaged(e entry) bool {
	words := strings.FieldsFunc(strings.ToLower(e.name), func(r rune) bool { return !unicode.IsLetter(r) })
	return e.isDir && (strings.ContainsAny(e.name[:1], ".0123456789") ||
		slices.ContainsFunc([]string{"tmp", "temp", "partial", "staging", "incoming", "upload", "new", "next"}, func(word string) bool { return slices.Contains(words, word) }))
}

// StampOwnFiles covers a version's folder alone.
func StampOwnFiles(modelDir string, version int64) Stamp {
	return stamp(VersionDir(modelDir, version), true, everything)
}

// StampEdition is StampOwnFiles by sizes and modification times only, so that a
// change of owner or mode, or a move to another disk, is not a new edition.
func StampEdition(modelDir string, version int64) Stamp {
	return stamp(VersionDir(modelDir, version), false, everything)
}

func everything(entry) bool { return true }

// stamp leaves out folders' times, which change with what does not count.
func stamp(dir string, strict bool, include func(entry) bool) Stamp {
	hash := sha256.New()
	prefix := len(filepath.Clean(dir))
	walk(dir, include, maxDepth, func(e entry) {
		fmt.Fprintf(hash, "%q", e.path[prefix:])
		if e.isDir {
			return
		}
		if info, err := os.Stat(e.path); err == nil {
			fmt.Fprintln(hash, info.Size(), info.ModTime().UnixNano())
			if strict {
				fmt.Fprintln(hash, identity(info))
			}
		}
	})
	return Stamp(hash.Sum(nil))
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
	walk(modelDir, everything, maxDepth, func(e entry) {
		open = open || !e.isDir && hasWriter(e.path)
	})
	return open
}

// walk visits the entries of dir that include picks, and all that lies below
// them. What cannot be listed is passed over: loading it reports why.
func walk(dir string, include func(entry) bool, depth int, visit func(entry)) {
	entries, _ := list(dir)
	// A Python environment has tens of thousands of files, and is known by its packages' records.
	if at := slices.IndexFunc(entries, func(e entry) bool { return e.name == "pyvenv.cfg" }); at >= 0 && depth < maxDepth {
		entries = entries[at : at+1]
		records, _ := fs.Glob(os.DirFS(dir), "lib/*/site-packages/*.dist-info") // the pattern is valid
		for _, record := range records {
			entries = append(entries, entry{name: filepath.Base(record), path: filepath.Join(dir, record)})
		}
	}
	for _, e := range entries {
		if isHousekeeping(e.name) || !include(e) {
			continue
		}
		visit(e)
		if e.isDir && depth > 1 {
			walk(e.path, everything, depth-1, visit)
		}
	}
}
