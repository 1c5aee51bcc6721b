// Package repository finds models and their versions on disk. It follows
// symbolic links at every level, as volumes and hub caches need.
package repository

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"neso/internal/infer"
)

// ConfigFile is the name of a model's default configuration.
const ConfigFile = "config.pbtxt"

// A Model is a folder that holds a model, or was evidently meant to.
type Model struct {
	Name, Dir, Repository string
}

// Skipped is something that was passed over, for the log.
type Skipped struct {
	Path, Reason string
}

// Scan lists the models in a repository, by name. A model that is laid out
// wrongly is listed too: Versions says what to do about it.
func Scan(root string) (models []Model, skipped []Skipped, err error) {
	if strings.Contains(root, "://") {
		return nil, nil, infer.Errorf(infer.Unsupported, "the model repository is a URL, and this command needs a local folder; copy or mount it, and give that")
	}
	entries, err := list(root)
	if err != nil {
		return nil, nil, infer.Invalidf("model repository %s %s", infer.Quote(root), whyUnreadable(root, err))
	}
	for _, e := range entries {
		if reason := whyNoModel(e); reason != "" {
			skipped = append(skipped, Skipped{e.path, reason})
			continue
		}
		models = append(models, Place(root, e.name))
	}
	if isModelItself(entries, models) {
		parent, _ := filepath.Abs(filepath.Join(root, ".."))
		return nil, nil, infer.Invalidf("model repository %s is itself a model's folder; give the folder that holds it, %s", infer.Quote(root), infer.Quote(parent))
	}
	return models, skipped, nil
}

// Find is Scan for one name, which CheckName has passed.
func Find(root, name string) (Model, bool) {
	model := Place(root, name)
	info, err := os.Stat(model.Dir)
	return model, err == nil && whyNoModel(entry{name: name, path: model.Dir, isDir: info.IsDir()}) == ""
}

// Place says where a model of that name lies in a repository, or would.
func Place(root, name string) Model {
	return Model{Name: name, Dir: filepath.Join(root, name), Repository: root}
}

// VersionDir is the folder of one of a model's versions.
func VersionDir(modelDir string, version int64) string {
	return filepath.Join(modelDir, strconv.FormatInt(version, 10))
}

// isModelItself reports whether all that looks like a model in a repository is
// really one of its versions. Models may have numbers for names, but then they
// hold versions of their own.
func isModelItself(entries []entry, models []Model) bool {
	if len(models) == 0 {
		return slices.ContainsFunc(entries, func(e entry) bool { return e.name == ConfigFile })
	}
	return !slices.ContainsFunc(models, func(m Model) bool {
		_, isVersion := parseVersion(m.Name)
		_, _, err := Versions(m.Dir)
		return !isVersion || err == nil
	})
}

// whyNoModel returns the reason to skip an entry of a repository, or "".
func whyNoModel(e entry) string {
	switch {
	case e.broken != nil:
		return "it " + whyUnreadable(e.path, e.broken)
	case isHousekeeping(e.name):
		return "it belongs to the file system, an editor or another tool"
	case !e.isDir && isModelFile(e.name):
		stem := strings.TrimSuffix(e.name, filepath.Ext(e.name))
		return "it is a model file outside a model's folder; move it to " + infer.Quote(filepath.Join(stem, "1", "model"+filepath.Ext(e.name)))
	case !e.isDir:
		return "it is a file, and a model is a folder"
	case CheckName(e.name) != nil:
		return "its name cannot be a model's; rename it"
	}
	contents, err := list(e.path)
	if err != nil {
		// It may well be a model, and loading it reports why it cannot be read.
		return ""
	}
	hasVersion := slices.ContainsFunc(contents, looksLikeVersion)
	if strings.HasPrefix(e.name, ".") && !hasVersion {
		return "it is a hidden folder"
	}
	if hasVersion || slices.ContainsFunc(contents, func(c entry) bool { return isConfig(c.name) || isModelFile(c.name) }) {
		return ""
	}
	for _, c := range contents {
		if _, _, err := Versions(c.path); err == nil {
			return "it holds model folders, such as " + infer.Quote(c.name) + "; move them up, or give it as a repository of its own"
		}
	}
	return "it holds no " + ConfigFile + ", version folder or model file"
}
