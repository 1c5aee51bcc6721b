// Package pagecache brings into memory the files that a runtime is about to map.
package pagecache

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	blockSize = 8 << 20
	// readers keeps the disk busy between one block and the next.
	readers = 3
)

// Load returns once the first size bytes of a file are in the page cache. It
// reads the missing blocks in order, where a mapping's own faults would read them
// in small scattered pieces. A cached block costs two system calls.
func Load(ctx context.Context, path string, size int64) error {
	if size == 0 {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	view, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return &os.PathError{Op: "mmap", Path: path, Err: err}
	}
	defer func() { _ = unix.Munmap(view) }()
	// Huge pages are read faster, and cost later mappings one fault in 2 MiB.
	_ = unix.Madvise(view, unix.MADV_HUGEPAGE)
	_ = unix.Madvise(view, unix.MADV_SEQUENTIAL)

	group, reading := errgroup.WithContext(ctx)
	group.SetLimit(readers)
	for offset := int64(0); offset < size && reading.Err() == nil; offset += blockSize {
		if block := view[offset:min(offset+blockSize, size)]; !cached(block) {
			group.Go(func() error { return read(file, offset, block) })
		}
	}
	return errors.Join(group.Wait(), ctx.Err())
}

// cached judges a block by its first and last pages.
func cached(block []byte) bool {
	for _, offset := range []int{0, (len(block) - 1) &^ (os.Getpagesize() - 1)} {
		var state byte
		_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&block[offset])), 1, uintptr(unsafe.Pointer(&state)))
		if errno != 0 || state&1 == 0 {
			return false
		}
	}
	return true
}

func read(file *os.File, offset int64, block []byte) error {
	if unix.Madvise(block, unix.MADV_POPULATE_READ) == nil {
		touch(block)
		// The pages stay cached, but no longer count twice in the resident set.
		return unix.Madvise(block, unix.MADV_DONTNEED)
	}
	// The kernel is older than 5.14, or there is an error that a read will name.
	_, err := io.CopyN(io.Discard, io.NewSectionReader(file, offset, int64(len(block))), int64(len(block)))
	return err
}

// touch reads from each page. In a virtual machine the processor's first use of a
// page that the disk filled can fault in the host, which a request should not wait for.
func touch(block []byte) {
	for offset := 0; offset < len(block); offset += os.Getpagesize() {
		atomic.LoadUint32((*uint32)(unsafe.Pointer(&block[offset]))) // a plain read would be optimized away
	}
}

// Mapped returns how many bytes of a file this process has mapped.
func Mapped(path string) (int64, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return 0, err
	}
	mappings, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return 0, err
	}
	var total int64
	for line := range strings.Lines(string(mappings)) {
		if strings.HasSuffix(line, " "+path+"\n") {
			from, to, _ := strings.Cut(strings.Fields(line)[0], "-")
			start, _ := strconv.ParseInt(from, 16, 64)
			end, _ := strconv.ParseInt(to, 16, 64)
			total += end - start
		}
	}
	return total, nil
}

// ReadOnce reads a scratch file, and frees each range as it goes, on disk and in
// the cache. A second read of a range may find zeros.
type ReadOnce struct{ File *os.File }

// ReadAt implements io.ReaderAt.
func (r ReadOnce) ReadAt(buffer []byte, offset int64) (int, error) {
	n, err := r.File.ReadAt(buffer, offset)
	// Where this is not supported, the room comes back when the file goes.
	_ = unix.Fallocate(int(r.File.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, int64(n))
	return n, err
}
