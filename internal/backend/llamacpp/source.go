package llamacpp

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"neso/internal/backend"
	"neso/internal/backend/llamacpp/convert"
	"neso/internal/backend/llamacpp/gguf"
	"neso/internal/infer"
	"neso/internal/repository"
)

// A source is the user's files for one version.
type source struct {
	// files are a GGUF's parts in order, or all that a checkpoint's conversion reads.
	files []string
	size  int64
	// checkpointDir is empty for a GGUF.
	checkpointDir string
}

func (s *source) isCheckpoint() bool { return s.checkpointDir != "" }

func isCheckpoint(spec backend.Spec) bool {
	src, err := findSource(spec)
	return err == nil && src.isCheckpoint()
}

// findSource reads no weights. The default name stands for whichever form is there.
func findSource(spec backend.Spec) (*source, error) {
	name := cmp.Or(spec.Config.GetDefaultModelFilename(), repository.GGUFFile)
	path := filepath.Join(spec.VersionDir, name)
	switch info, err := os.Stat(path); {
	case err == nil && info.IsDir():
		return findIn(path)
	case name == repository.GGUFFile:
		return findIn(spec.VersionDir)
	case filepath.Ext(name) == ".safetensors" || filepath.Base(name) == "config.json":
		if err := repository.CheckArtifact(path); err != nil {
			return nil, err
		}
		return findCheckpoint(filepath.Dir(path))
	default:
		return findGGUF(path)
	}
}

func findIn(dir string) (*source, error) {
	if path, ok := ggufIn(dir); ok {
		return findGGUF(path)
	}
	src, err := findCheckpoint(dir)
	// A repository of GGUF files often has a config.json too, and then the fix is a name.
	if errors.Is(err, convert.ErrNoCheckpoint) || err != nil && hasExtension(dir, ".gguf") {
		return findGGUF(filepath.Join(dir, repository.GGUFFile))
	}
	return src, err
}

// ggufIn returns the file with the default name, or one of its parts.
func ggufIn(dir string) (path string, ok bool) {
	path = filepath.Join(dir, repository.GGUFFile)
	if _, err := os.Lstat(path); err == nil {
		return path, true
	}
	entries, _ := os.ReadDir(dir) // the next step explains a folder that cannot be read
	for _, entry := range entries {
		if repository.IsGGUFPart(entry.Name()) {
			return filepath.Join(dir, entry.Name()), true
		}
	}
	return path, false
}

func hasExtension(dir, extension string) bool {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == extension {
			return true
		}
	}
	return false
}

func findGGUF(path string) (*source, error) {
	src := &source{files: gguf.Parts(path)}
	for _, part := range src.files {
		info, err := os.Stat(part)
		if errors.Is(err, os.ErrNotExist) && len(src.files) > 1 {
			return nil, infer.Invalidf("%s is missing: the model is split into %d files; put them all in one folder", infer.Quote(part), len(src.files))
		}
		if err := cmp.Or(repository.CheckArtifact(part), err); err != nil {
			return nil, err
		}
		src.size += info.Size()
	}
	return src, nil
}

func findCheckpoint(dir string) (*source, error) {
	checkpoint, err := convert.Find(dir)
	if err != nil {
		return nil, err
	}
	return &source{files: checkpoint.Files, size: checkpoint.Size, checkpointDir: dir}, nil
}
