package variant

import (
	"context"
	"os"
	"path/filepath"
	"strconv"

	"neso/internal/config"
	"neso/internal/pb"
	"neso/internal/repository"
	"neso/internal/tune/files"
)

// keepChecksums has the variant in dir pass its checksum agent. It gets the files that the
// original's checksums name, so that cfg loses none when it replaces the original's config.
// If any is of the served version, the variant's own files get checksums too.
func (m *Maker) keepChecksums(ctx context.Context, cfg *pb.ModelConfig, version int64, dir string) error {
	versionName, covered := strconv.FormatInt(version, 10), false
	for _, file := range config.ChecksummedFiles(cfg) {
		to := filepath.Join(dir, file)
		if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
			return err
		}
		if err := files.Fill(to, filepath.Join(m.original.Dir, file), files.Copy); err != nil {
			return err
		}
		inVersion, _ := filepath.Rel(versionName, file) // both are relative
		covered = covered || filepath.IsLocal(inVersion)
	}
	model := filepath.Join(versionName, cfg.GetDefaultModelFilename())
	for _, file := range []string{model, model + ".data"} {
		if !covered || !exists(filepath.Join(dir, file)) || exists(filepath.Join(m.original.Dir, file)) {
			continue
		}
		sum, err := new(repository.Digests).MD5(ctx, filepath.Join(dir, file))
		if err != nil {
			return err
		}
		config.AddChecksum(cfg, file, sum)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
