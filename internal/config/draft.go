package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/repository"
)

const maxConfigSize = 16 << 20

// A Draft is a configuration as written, with the positions of its fields.
type Draft struct {
	source
	cfg      *pb.ModelConfig
	dir      string
	isAbsent bool     // the model has no configuration
	warnings []string // from loading, for Complete to pass on
}

func newDraft(modelDir, sourceName string) *Draft {
	return &Draft{source: source{name: sourceName, places: map[string]place{}}, cfg: &pb.ModelConfig{}, dir: modelDir}
}

// Load parses configs/NAME.pbtxt if configName is given and that file exists,
// else config.pbtxt. A model with neither gets an empty draft.
func Load(modelDir, configName string) (*Draft, error) {
	candidates := []string{repository.ConfigFile}
	if configName != "" {
		if strings.Contains(configName, "/") {
			return nil, infer.Invalidf("configuration name %s is a path; give NAME for configs/NAME.pbtxt", infer.Quote(configName))
		}
		candidates = []string{filepath.Join("configs", configName+".pbtxt"), repository.ConfigFile}
	}
	for _, name := range candidates {
		path := filepath.Join(modelDir, name)
		// A dangling link is a configuration that went missing, not the lack of one.
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		return LoadFile(modelDir, path)
	}
	d := newDraft(modelDir, printable(modelDir))
	d.isAbsent = true
	if name := misnamedConfig(modelDir); name != "" {
		d.warnings = []string{d.name + ": " + infer.Quote(name) + " is not read; rename it to " + repository.ConfigFile + " if it is this model's configuration"}
	}
	return d, nil
}

// LoadFile parses a configuration in the text format, wherever it lies.
func LoadFile(modelDir, path string) (*Draft, error) {
	data, err := repository.ReadFile(path, maxConfigSize)
	if err != nil {
		return nil, err
	}
	d := newDraft(modelDir, printable(path))
	d.text = decodeText(data)
	if d.cfg, err = parseText(&d.source); err != nil {
		return nil, err
	}
	return d, nil
}

// misnamedConfig finds a file such as config.pbtxt.txt or 1/config.pbtxt.
func misnamedConfig(modelDir string) string {
	for _, pattern := range []string{"[^.]*.pbtxt", "[Cc]onfig.pb*", "[Cc]onfig.txt", "[0-9]*/" + repository.ConfigFile} {
		if matches, _ := fs.Glob(os.DirFS(modelDir), pattern); len(matches) > 0 {
			return matches[0]
		}
	}
	return ""
}

// Config returns the configuration as it stands, which must not be changed.
func (d *Draft) Config() *pb.ModelConfig { return d.cfg }
