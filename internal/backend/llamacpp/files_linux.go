package llamacpp

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"neso/internal/infer"
)

// heldFiles are a model's parts, open. llama.cpp opens them again to repack, and gets them
// by descriptor, so that a file renamed over one cannot change the weights.
type heldFiles []*heldFile

type heldFile struct {
	*os.File
	size int64
	mu   sync.Mutex  // guards seen
	seen unix.Stat_t // as of its opening, or of the last harmless change
}

func holdFiles(paths []string) (heldFiles, error) {
	var held heldFiles
	for _, path := range paths {
		file, err := os.Open(path)
		if err == nil {
			f := &heldFile{File: file}
			err = unix.Fstat(int(file.Fd()), &f.seen)
			held, f.size = append(held, f), f.seen.Size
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
	for _, f := range h {
		if !f.unwritten() {
			return infer.Errorf(infer.Unavailable, "%s changed while it was in use, so the model is being loaded again; replace a model's file by a rename, or add a version",
				infer.Quote(f.Name()))
		}
	}
	return nil
}

func (f *heldFile) unwritten() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	var now unix.Stat_t
	if unix.Fstat(int(f.Fd()), &now) != nil || now.Size != f.seen.Size || now.Mtim != f.seen.Mtim {
		return false
	}
	// The ctime catches a writer that puts the mtime back. It also moves with the file's
	// mode, owner and names, as when another is renamed over it, and those do no harm.
	explained := now.Nlink != f.seen.Nlink || now.Mode != f.seen.Mode || now.Uid != f.seen.Uid || now.Gid != f.seen.Gid
	if now.Ctim != f.seen.Ctim && explained {
		f.seen = now
	}
	return now.Ctim == f.seen.Ctim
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
