package environment

import (
	"fmt"
	"io/fs"
	"syscall"
)

// identity differs after any write to a file, even one that restores its times.
func identity(info fs.FileInfo) string {
	stat := info.Sys().(*syscall.Stat_t)
	return fmt.Sprint(stat.Dev, stat.Ino, stat.Size, stat.Mtim, stat.Ctim)
}
