package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"neso/internal/backend/builtin"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/repository"
)

const (
	// recordFile is in each version that was pulled.
	recordFile = "neso-pull.json"
	// recordFormat rises when a field changes its meaning. A record of another format is ignored.
	recordFormat = 1
)

// A record says where a version came from. It is a hint: files are trusted only by their checksums.
type record struct {
	Format     int    `json:"format"`
	Repository string `json:"repository"`
	Revision   string `json:"revision"`
	Commit     string `json:"commit"`
	Files      []item `json:"files"`
}

// A target is the model that a pull adds to, as it was when the pull began.
type target struct {
	repository.Model
	// versions ascend.
	versions []int64
	// config is resolved. It is nil, or lacks a backend, if any kind of model will do.
	config *pb.ModelConfig
}

func inspect(model repository.Model) (*target, error) {
	t := &target{Model: model}
	if _, err := os.Lstat(model.Dir); errors.Is(err, fs.ErrNotExist) {
		return t, nil
	}
	if info, err := os.Stat(model.Dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%s is a file or a broken link; remove it, or choose another --name", infer.Quote(model.Dir))
	}
	t.versions, _, _ = repository.Versions(model.Dir) // it may have none
	draft, err := config.Load(model.Dir, "")
	if err == nil {
		t.config = draft.Config()
		if len(t.versions) > 0 || t.config.GetBackend()+t.config.GetPlatform()+t.config.GetDefaultModelFilename() != "" {
			err = draft.Resolve(model.Name, config.Options{AutoComplete: true, ModelFiles: builtin.ModelFiles()})
		}
	}
	if err != nil {
		return nil, fmt.Errorf("model %s exists and would not load, so mend it or choose another --name: %w", infer.Quote(model.Name), err)
	}
	return t, nil
}

// fit refuses a plan that the model's config would not load, and names its main
// file as the config expects.
func (t *target) fit(p *plan) error {
	backend, usualName := "llamacpp", repository.GGUFFile
	if p.format == formatONNX {
		backend, usualName = "onnxruntime", onnxFile
	}
	if existing := t.config.GetBackend(); existing != backend && (existing != "" || t.config.GetEnsembleScheduling() != nil) {
		if existing == "" {
			existing = "ensemble"
		}
		return fmt.Errorf("model %s is of the kind %s, and this one is %s; choose another --name", infer.Quote(t.Name), infer.Quote(existing), infer.Quote(backend))
	}
	switch name := t.config.GetDefaultModelFilename(); {
	case name == "" || name == usualName, p.format == formatCheckpoint && name == singleWeights && p.items[len(p.items)-1].Name == name:
		return nil
	case isPlainPath(name) && (p.format == formatONNX || p.format == formatGGUF && len(p.items) == 1 && format(path.Ext(name)) == formatGGUF):
		p.items[0].Name = name
		return nil
	default:
		return fmt.Errorf("model %s has the default_model_filename %s, which this one cannot be stored as; remove that line, or choose another --name", infer.Quote(t.Name), infer.Quote(name))
	}
}

func isPlainPath(name string) bool {
	return fs.ValidPath(name) && name != "." && !strings.ContainsFunc(name, unicode.IsControl)
}

func (t *target) dir(version int64) string {
	return filepath.Join(t.Dir, strconv.FormatInt(version, 10))
}

// recorded returns nil for a version that does not say what it holds.
func (t *target) recorded(version int64) []item {
	var r record
	text, err := repository.ReadFile(filepath.Join(t.dir(version), recordFile), maxPageSize)
	if err != nil || json.Unmarshal(text, &r) != nil || r.Format != recordFormat {
		return nil
	}
	return r.Files
}

// find returns the path of an item in the highest version that has it, or "". Revisions
// of a model have files of one size, so it reads a lower version's only if the record agrees.
func (t *target) find(ctx context.Context, wanted item) string {
	for i, version := range slices.Backward(t.versions) {
		listed := t.recorded(version)
		likely := listed == nil && i == len(t.versions)-1 ||
			slices.ContainsFunc(listed, func(held item) bool { return held.Name == wanted.Name && held.digest() == wanted.digest() })
		if at := filepath.Join(t.dir(version), wanted.Name); likely && holds(ctx, at, wanted.file) {
			return at
		}
	}
	return ""
}

func holds(ctx context.Context, path string, f file) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() != f.Size {
		return false
	}
	in, err := os.Open(path)
	if err != nil {
		return false
	}
	defer in.Close()
	sum := f.newHash()
	_, err = io.Copy(sum, interruptible{ctx, in})
	return err == nil && f.matches(sum)
}

// has reports whether the highest version is just these items, given where find found each.
func (t *target) has(items []item, found map[string]string) (version int64, ok bool) {
	if len(t.versions) == 0 {
		return 0, false
	}
	version = slices.Max(t.versions)
	if listed := t.recorded(version); listed != nil && len(listed) != len(items) {
		return 0, false
	}
	return version, !slices.ContainsFunc(items, func(i item) bool { return found[i.Name] != filepath.Join(t.dir(version), i.Name) })
}

// serves reports whether the model's version_policy picks a version that has been added.
func (t *target) serves(version int64) bool {
	specific := t.config.GetVersionPolicy().GetSpecific()
	return specific == nil || slices.Contains(specific.GetVersions(), version)
}
