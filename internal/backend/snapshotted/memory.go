package snapshotted

import (
	"fmt"
	"io/fs"
	"math"
	"path"
	"strconv"
	"strings"

	"neso/internal/snapshot"
)

// buildMemory is the most that a build is expected to take, as a multiple of its source.
// ONNX Runtime peaks at twice.
const buildMemory = 2.25

// checkMemory refuses a build that might not fit. Being first for the OOM killer is
// not enough, since Kubernetes has it kill a container's processes together.
func checkMemory(root fs.FS, sourceSize int64) error {
	if need, spare := int64(buildMemory*float64(sourceSize)), spareMemory(root); need > spare {
		return fmt.Errorf("a build may take %s of memory, and %s is spare; run 'neso snapshot build' while the server is stopped",
			snapshot.FormatSize(need), snapshot.FormatSize(max(spare, 0)))
	}
	return nil
}

// spareMemory is the least that the machine, this process's cgroup or any above it
// has left. The page cache counts as spare.
func spareMemory(root fs.FS) int64 {
	spare := int64(math.MaxInt64)
	if kib, ok := readNumber(root, "proc/meminfo", "MemAvailable:"); ok {
		spare = kib << 10
	}
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 || fields[1] != "" && fields[1] != "memory" {
			continue
		}
		mount, limitFile, usedKey := "sys/fs/cgroup", "memory.max", "anon "
		if fields[1] != "" {
			mount, limitFile, usedKey = "sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "
		}
		for group, last := path.Clean("/"+fields[2]), ""; group != last; group, last = path.Dir(group), group {
			if limit, ok := readNumber(root, path.Join(mount, group, limitFile), ""); ok {
				used, _ := readNumber(root, path.Join(mount, group, "memory.stat"), usedKey)
				spare = min(spare, limit-used)
			}
		}
	}
	return spare
}

// readNumber reads the number after a prefix on one of a file's lines.
func readNumber(root fs.FS, file, prefix string) (n int64, ok bool) {
	text, _ := fs.ReadFile(root, file)
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			n, err := strconv.ParseInt(number, 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}
