package snapshotted

import (
	"fmt"
	"io/fs"

	"neso/internal/memory"
	"neso/internal/snapshot"
)

// buildMemory is the most that a build is expected to take, as a multiple of its source.
// ONNX Runtime peaks at twice.
const buildMemory = 2.25

// checkMemory refuses a build that might not fit. Being first for the OOM killer is
// not enough, since Kubernetes has it kill a container's processes together.
func checkMemory(root fs.FS, sourceSize int64) error {
	if need, spare := int64(buildMemory*float64(sourceSize)), memory.Read(root).Spare; need > spare {
		return fmt.Errorf("a build may take %s of memory, and %s is spare; run 'neso snapshot build' while the server is stopped",
			snapshot.FormatSize(need), snapshot.FormatSize(max(spare, 0)))
	}
	return nil
}
