package openvino

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// mapFile maps a file of the store's, which must have the given size.
func mapFile(path string, size int64) (content []byte, unmap func(), err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, nil, err
	}
	if info.Size() != size {
		return nil, nil, fmt.Errorf("%s has %d bytes instead of %d", path, info.Size(), size)
	}
	if content, err = unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED); err != nil {
		return nil, nil, fmt.Errorf("cannot map %s: %w", path, err)
	}
	return content, func() { _ = unix.Munmap(content) }, nil
}
