package forest

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// mapFile's result outlives the file's descriptor.
func mapFile(file *os.File) ([]byte, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	mapping, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("cannot map %s: %w", file.Name(), err)
	}
	return mapping, nil
}

func unmap(mapping []byte) error { return unix.Munmap(mapping) }

// memoryFile gives its memory back once it is closed and unmapped.
func memoryFile() (*os.File, error) {
	const name = "neso-forest"
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}
