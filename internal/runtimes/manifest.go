package runtimes

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
)

const (
	manifestName   = "manifest.json"
	manifestFormat = 1
)

// A manifest has the sizes of a build's libraries, which no pin can foretell.
type manifest struct {
	Format int              `json:"format"`
	Sizes  map[string]int64 `json:"sizes"`
}

func writeManifest(dir string, libraries []string) error {
	m := manifest{Format: manifestFormat, Sizes: map[string]int64{}}
	for _, name := range libraries {
		info, err := os.Stat(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		m.Sizes[name] = info.Size()
	}
	file, err := os.Create(filepath.Join(dir, manifestName))
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(m), file.Sync(), file.Close())
}

func matchesManifest(dir string) bool {
	var m manifest
	text, err := os.ReadFile(filepath.Join(dir, manifestName))
	if err != nil || json.Unmarshal(text, &m) != nil || m.Format != manifestFormat {
		return false
	}
	for name, size := range m.Sizes {
		if !hasSize(filepath.Join(dir, name), size) {
			return false
		}
	}
	return len(m.Sizes) > 0
}
