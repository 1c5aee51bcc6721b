package llamacpp

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"neso/internal/infer"
)

// heldFiles are a model's parts, open. llama.cpp opens them again to repack, and gets them
// by descriptor, so that a file renamed over one cannot change the weights.
type heldFiles []heldFile

type heldFile struct {
	*os.File
	opened unix.Stat_t
}

func holdFiles(paths []string) (heldFiles, error) {
	var held heldFiles
	for _, path := range paths {
		file, err := os.Open(path)
		if err == nil {
			held = append(held, heldFile{File: file})
			err = unix.Fstat(int(file.Fd()), &held[len(held)-1].opened)
		}
		if err != nil {
			held.close()
			return nil, err
		}
	}
	return held, nil
}

const aliasDir = "/proc/self/fd/"

// aliasOf is a path to a file for as long as it is open.
func aliasOf(file *os.File) string { return aliasDir + strconv.Itoa(int(file.Fd())) }

// name is the file's for a message.
func (f *heldFile) name() string {
	if strings.HasPrefix(f.Name(), aliasDir) {
		return "the converted checkpoint"
	}
	return filepath.Base(f.Name())
}

// intact fails once a file may have been written to. The kernel sets a file's times before
// it changes its pages, so whatever was computed before a call that passes is right.
func (h heldFiles) intact() error {
	for i := range h {
		var now unix.Stat_t
		then := &h[i].opened
		// The ctime catches a writer that puts the mtime back. It also moves when the file
		// gains or loses a name, as when another is renamed over it, which does no harm.
		if unix.Fstat(int(h[i].Fd()), &now) != nil || now.Size != then.Size || now.Mtim != then.Mtim || now.Ctim != then.Ctim && now.Nlink == then.Nlink {
			return infer.Errorf(infer.Unavailable, "%s changed while it was in use, so the model is being loaded again; replace a model's file by a rename, or add a version",
				infer.Quote(h[i].Name()))
		}
	}
	return nil
}

func (h heldFiles) close() {
	for _, file := range h {
		_ = file.Close() // it was only read
	}
}

func reflink(from, to *os.File) error { return unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) }

// mayReflink spares the store from hashing a huge file that it could only copy.
func mayReflink(path string) bool {
	const zfs = 0x2fc12fc1
	var filesystem unix.Statfs_t
	if unix.Statfs(path, &filesystem) != nil {
		return false
	}
	kind := filesystem.Type
	return kind == unix.BTRFS_SUPER_MAGIC || kind == unix.XFS_SUPER_MAGIC || kind == unix.BCACHEFS_SUPER_MAGIC || kind == zfs
}
