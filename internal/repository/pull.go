package repository

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// pullPrefix hides a download from scans and stamps. Unlike an upload's folder, it
// outlives its process, so that the next can resume.
const pullPrefix = ".neso-pull-"

// PullStaging says where a model's next version is gathered: out of sight, and on the
// file system of the model's folder. The layout within is the caller's.
func PullStaging(model Model) (string, error) {
	if err := checkVisible(model.Name); err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(model.Name))
	name := fmt.Sprintf("%s%x", pullPrefix, sum[:8])
	beside := filepath.Join(model.Repository, name)
	_, noneBeside := os.Stat(beside)
	if info, err := os.Stat(model.Dir); err == nil && info.IsDir() && noneBeside != nil {
		return filepath.Join(model.Dir, name), nil
	}
	return beside, nil
}

// Staged is an Upload of the version that lies whole under ArchiveVersionDir in staging.
func Staged(model Model, staging string) *Upload { return &Upload{model: model, staging: staging} }
