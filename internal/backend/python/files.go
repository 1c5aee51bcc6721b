package python

import (
	"bytes"
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"neso/internal/backend"
	"neso/internal/backend/python/environment"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/repository"
	"neso/internal/runtimes"
)

const (
	defaultFile   = "model.py"
	maxSourceSize = 64 << 20
	// interpreterSize is about what a worker holds once it has imported NumPy.
	interpreterSize = 32 << 20
)

// files tell a worker where its model is.
type files struct {
	ModelFile  string `json:"model_file"`
	ModelDir   string `json:"model_dir"`
	VersionDir string `json:"version_dir"`
}

func (b *Backend) findFiles(spec backend.Spec) (files, error) {
	cfg := spec.Config
	path := filepath.Join(spec.VersionDir, cmp.Or(cfg.GetDefaultModelFilename(), defaultFile))
	if cfg.GetBackend() != Name || config.NamesPython(cfg) {
		if path = b.findRuntime(cfg, spec.VersionDir, spec.Dir); path == "" {
			return files{}, infer.Invalidf("backend %s has no %s that defines TritonPythonModel in %s, %s or %s; put it there, or name the backends' folder with --backend-directory",
				infer.Quote(cfg.GetBackend()), infer.Quote(runtimeOf(cfg)), infer.Quote(spec.VersionDir), infer.Quote(spec.Dir), infer.Quote(filepath.Join(b.opts.BackendDir, cfg.GetBackend())))
		}
	}
	if err := repository.CheckArtifact(path); err != nil {
		return files{}, err
	}
	path, err := filepath.Abs(path)
	return files{path, spec.Dir, spec.VersionDir}, err
}

func runtimeOf(cfg *pb.ModelConfig) string {
	if config.NamesPython(cfg) {
		return cfg.GetRuntime()
	}
	return defaultFile
}

// findRuntime returns the file of a Python-based backend, or nothing.
func (b *Backend) findRuntime(cfg *pb.ModelConfig, modelFolders ...string) string {
	for _, folder := range modelFolders {
		// Under such a backend, a model.py may also be the model that it is to load.
		path := filepath.Join(folder, runtimeOf(cfg))
		if source, err := repository.ReadFile(path, maxSourceSize); err == nil && bytes.Contains(source, []byte("TritonPythonModel")) {
			return path
		}
	}
	path := filepath.Join(b.opts.BackendDir, cfg.GetBackend(), runtimeOf(cfg))
	if _, err := os.Lstat(path); b.opts.BackendDir == "" || err != nil {
		return ""
	}
	return path
}

// Based returns b if a model's backend is a Python-based one, and otherwise nil.
func (b *Backend) Based(cfg *pb.ModelConfig, modelDir string) backend.Backend {
	folders := []string{modelDir}
	versions, _, _ := repository.Versions(modelDir) // the caller has reported any error
	for _, version := range versions {
		folders = append(folders, repository.VersionDir(modelDir, version))
	}
	if config.NamesPython(cfg) || b.findRuntime(cfg, folders...) != "" {
		return b
	}
	return nil
}

// Size implements backend.Backend. What code will load cannot be known, so it
// supposes that each instance reads the model's files into memory once.
func (b *Backend) Size(spec backend.Spec) (int64, error) {
	packed := filepath.Base(spec.Config.GetParameters()[environment.Parameter].GetStringValue())
	each := overheadOf(b.frameworkFor(spec)) + dataSize(spec.VersionDir, func(name string) bool { return name == packed })
	each += dataSize(spec.Dir, func(name string) bool { return name == packed || strings.Trim(name, "0123456789") == "" })
	return each * int64(countInstances(spec.Config)), nil
}

// overheadOf takes nil for a model.py.
func overheadOf(f *runtimes.Framework) int64 {
	if f == nil {
		return interpreterSize
	}
	return max(interpreterSize, f.Overhead)
}

// dataSize sums the files in dir, without environments and the entries that skip picks.
func dataSize(dir string, skip func(name string) bool) (size int64) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		path := filepath.Join(dir, name)
		switch {
		case err != nil || name == ".":
		case entry.IsDir():
			if skip(name) || entry.Name()[0] == '.' || environment.IsFolder(path) {
				return fs.SkipDir
			}
		case !skip(name):
			if info, err := os.Stat(path); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}

func countInstances(cfg *pb.ModelConfig) (count int) {
	for _, group := range cfg.GetInstanceGroup() {
		count += max(1, int(group.GetCount()))
	}
	return max(1, count)
}
