// Package memory finds how much memory the server has left, and refuses the large
// allocations that would have the kernel kill it.
package memory

import (
	"io/fs"
	"math"
	"path"
	"strconv"
	"strings"
)

// A Supply is the tightest of the machine, this process's cgroup and those above it, in bytes.
type Supply struct {
	Total int64
	// Spare includes the page cache.
	Spare int64
}

// Read takes the file system's root. What it cannot learn there is unlimited.
func Read(root fs.FS) Supply {
	supply := Supply{math.MaxInt64, math.MaxInt64}
	machine := readFile(root, "proc/meminfo")
	if kib, ok := numberAfter("MemTotal:", machine); ok {
		supply.Total = kib << 10
	}
	if kib, ok := numberAfter("MemAvailable:", machine); ok {
		supply.Spare = kib << 10
	}
	for line := range strings.Lines(readFile(root, "proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 || fields[1] != "" && fields[1] != "memory" {
			continue
		}
		mount, limitFile, anonKey, sharedKey := "sys/fs/cgroup", "memory.max", "anon ", "shmem "
		if fields[1] != "" {
			mount, limitFile, anonKey, sharedKey = "sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss ", "total_shmem "
		}
		for group, last := path.Clean("/"+fields[2]), ""; group != last; group, last = path.Dir(group), group {
			if limit, ok := numberAfter("", readFile(root, path.Join(mount, group, limitFile))); ok {
				// Shared memory is counted among the files, but no disk can take it back.
				stat := readFile(root, path.Join(mount, group, "memory.stat"))
				anon, _ := numberAfter(anonKey, stat)
				shared, _ := numberAfter(sharedKey, stat)
				supply = Supply{min(supply.Total, limit), min(supply.Spare, limit-anon-shared)}
			}
		}
	}
	return supply
}

func readFile(root fs.FS, name string) string {
	text, _ := fs.ReadFile(root, name) // no file, no limit
	return string(text)
}

// numberAfter finds the first line with a prefix.
func numberAfter(prefix, text string) (n int64, ok bool) {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			n, err := strconv.ParseInt(number, 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}
