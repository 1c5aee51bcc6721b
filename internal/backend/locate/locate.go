package locate

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/repository"
)

// A Search is the server's settings that bear on libraries.
type Search struct {
	// BackendDir has a folder for each backend. It may be empty.
	BackendDir string
	// Settings are the --backend-config keys, by backend; "" has those for all.
	Settings             map[string]map[string]string
	AutoComplete         bool
	MinComputeCapability float64
}

// Find returns the library of one version of a model, without its Host.
func (s *Search) Find(cfg *pb.ModelConfig, modelDir, versionDir string) (Library, error) {
	folders := s.folders(cfg, modelDir, versionDir)
	if found, ok := first(folders, config.LibraryName(cfg)); ok {
		found.Backend = cfg.GetBackend()
		settings, err := json.Marshal(map[string]any{"cmdline": s.commandLine(found.Backend)})
		found.Settings = string(settings)
		return found, err
	}
	return Library{}, infer.Invalidf("unable to find backend library %s", whereSought(cfg, folders))
}

// FindAny returns the library of the newest version that has one.
func (s *Search) FindAny(cfg *pb.ModelConfig, modelDir string) (Library, bool) {
	return first(s.folders(cfg, modelDir, versionDirs(modelDir)...), config.LibraryName(cfg))
}

// WhereSought completes an error about a model for which FindAny finds nothing.
func (s *Search) WhereSought(cfg *pb.ModelConfig, modelDir string) string {
	newest := versionDirs(modelDir)
	return whereSought(cfg, s.folders(cfg, modelDir, newest[:min(1, len(newest))]...))
}

func whereSought(cfg *pb.ModelConfig, folders []string) string {
	quoted := make([]string, len(folders))
	for i, folder := range folders {
		quoted[i] = infer.Quote(folder)
	}
	return fmt.Sprintf("%s in %s; put it in one of these, or name the backends' folder with --backend-directory",
		infer.Quote(config.LibraryName(cfg)), strings.Join(quoted, ", "))
}

// versionDirs lists the newest first.
func versionDirs(modelDir string) []string {
	versions, _, _ := repository.Versions(modelDir) // reported when they are listed for loading
	dirs := make([]string, len(versions))
	for i, version := range versions {
		dirs[len(dirs)-1-i] = filepath.Join(modelDir, strconv.FormatInt(version, 10))
	}
	return dirs
}

func (s *Search) folders(cfg *pb.ModelConfig, modelDir string, versionDirs ...string) []string {
	folders := slices.Concat(versionDirs, []string{modelDir})
	// A backend's name may come from a model's, such as "a...".
	if name := cfg.GetBackend(); s.BackendDir != "" && repository.CheckName(name) == nil {
		folders = append(folders, filepath.Join(s.BackendDir, name))
	}
	return folders
}

// first takes a link that leads nowhere as found, so that it is reported and no other library stands in.
func first(folders []string, name string) (Library, bool) {
	if !filepath.IsLocal(name) {
		return Library{}, false
	}
	for _, folder := range folders {
		if _, err := os.Lstat(filepath.Join(folder, name)); err != nil {
			continue
		}
		// The dynamic loader would search its own path for a bare name.
		if dir, err := filepath.Abs(folder); err == nil {
			return Library{Path: filepath.Join(dir, name), Dir: dir}, true
		}
	}
	return Library{}, false
}

// commandLine returns what a backend finds under "cmdline" in its configuration. Its own
// keys come before the server's, and those before the keys for all.
func (s *Search) commandLine(backend string) map[string]string {
	keys := map[string]string{"default-max-batch-size": "4"}
	maps.Copy(keys, s.Settings[""])
	keys["auto-complete-config"] = strconv.FormatBool(s.AutoComplete)
	keys["min-compute-capability"] = strconv.FormatFloat(s.MinComputeCapability, 'f', 6, 64)
	keys["backend-directory"] = s.BackendDir
	if dir, err := filepath.Abs(s.BackendDir); err == nil && s.BackendDir != "" {
		keys["backend-directory"] = dir
	}
	maps.Copy(keys, s.Settings[backend])
	return keys
}
