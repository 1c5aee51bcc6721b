package cli

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"neso/internal/infer"
	"neso/internal/server"
)

// checkLibraries warns of each backend that a flag names, and that is nowhere to be seen or will not get its settings.
func (s *settings) checkLibraries() (warnings []warning) {
	for _, named := range []struct {
		flag     string
		backends []string
	}{{"--backend-config", slices.Sorted(maps.Keys(s.backendConfig))}, {"--backend-libraries", s.Libraries.TakeOver}} {
		for _, name := range named.backends {
			if name != "" && !server.HasBackend(name) && !s.seesLibrary(name) {
				warnings = append(warnings, warning{named.flag, "there is no backend " + infer.Quote(name) + " built in, and no library of that name so far"})
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.backendConfig)) {
		if name == "" || server.HasBackend(name) || slices.Contains(s.Libraries.TakeOver, name) || !s.seesLibrary(name) {
			continue
		}
		if _, err := os.Lstat(filepath.Join(s.BackendDir, name, "model.py")); err == nil {
			warnings = append(warnings, warning{"--backend-config", "backend " + infer.Quote(name) + " is Python-based, and gets no settings; to use its library, name it in --backend-libraries"})
		}
	}
	return warnings
}

// seesLibrary passes over cloud repositories, which have not been listed yet.
func (s *settings) seesLibrary(backend string) bool {
	has := func(dir, pattern string) bool {
		matches, _ := fs.Glob(os.DirFS(dir), pattern) // a name that is no pattern is no backend's
		return len(matches) > 0
	}
	file := "libtriton_" + backend + ".so"
	return has(filepath.Join(s.BackendDir, backend), "*.so") || slices.ContainsFunc(s.Engine.Models.Repositories, func(root string) bool {
		return has(root, "*/"+file) || has(root, "*/*/"+file)
	})
}
