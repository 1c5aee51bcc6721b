package runtimes

import (
	"os"

	"golang.org/x/sys/unix"
)

// syncTree syncs dir's whole file system, which is quicker than its many files one by one.
func syncTree(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	return unix.Syncfs(int(file.Fd()))
}
