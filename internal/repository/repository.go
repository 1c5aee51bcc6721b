// Package repository finds models and their versions on disk. It follows
// symbolic links at every level, as volumes and hub caches need.
package repository

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"neso/internal/infer"
)

// ConfigFile is the name of a model's default configuration.
const ConfigFile = "config.pbtxt"

// maxNameLength is the longest name that a folder can have.
const maxNameLength = 255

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
		return nil, nil, infer.Errorf(infer.InvalidArgument, "model repository %s %s", infer.Quote(root), whyUnreadable(root, err))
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
		return nil, nil, infer.Errorf(infer.InvalidArgument, "model repository %s is itself a model's folder; give the folder that holds it, %s", infer.Quote(root), infer.Quote(parent))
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

func isConfig(name string) bool {
	return strings.HasPrefix(strings.ToLower(name), ConfigFile)
}

// isHousekeeping reports whether a name is one that tools leave about. Some of
// these hold whole copies of a model, so their contents prove nothing.
func isHousekeeping(name string) bool {
	switch name {
	case "lost+found", "__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information",
		".git", ".svn", ".hg", ".dvc", ".cache", ".ipynb_checkpoints", ".snapshot", ".snapshots", ".zfs",
		".DS_Store", "Thumbs.db", "desktop.ini":
		return true
	}
	// Kubernetes keeps a volume's contents in "..data" and "..TIMESTAMP".
	for _, prefix := range []string{"..", "._", ".#", ".Trash", "PaxHeaders", stagingPrefix, pullPrefix} {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return strings.HasSuffix(name, "~")
}

// CheckName refuses a model name that could not be a folder of a repository.
func CheckName(model string) error {
	var cause string
	switch {
	case strings.TrimSpace(model) == "":
		cause = "it is blank"
	case model == "." || model == ".." || strings.Contains(model, "/"):
		cause = "it is a path; give the name of a folder in the repository"
	case len(model) > maxNameLength:
		cause = fmt.Sprintf("it is longer than %d bytes", maxNameLength)
	case !utf8.ValidString(model) || strings.ContainsFunc(model, unicode.IsControl):
		cause = "it is not printable UTF-8 text"
	default:
		return nil
	}
	return infer.Errorf(infer.InvalidArgument, "invalid model name %s: %s", infer.Quote(model), cause)
}

// An entry is an item of a folder, seen through any symbolic link.
type entry struct {
	name, path string
	isDir      bool
	broken     error // why the link cannot be followed
}

func list(dir string) ([]entry, error) {
	items, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	entries := make([]entry, len(items))
	for i, item := range items {
		e := entry{name: item.Name(), path: filepath.Join(dir, item.Name()), isDir: item.IsDir()}
		if item.Type()&fs.ModeSymlink != 0 {
			var info fs.FileInfo
			if info, e.broken = os.Stat(e.path); e.broken == nil {
				e.isDir = info.IsDir()
			}
		}
		entries[i] = e
	}
	return entries, nil
}

// whyUnreadable turns the error from opening path into the rest of a sentence
// about it.
func whyUnreadable(path string, err error) string {
	if errors.Is(err, fs.ErrNotExist) {
		if target, err := os.Readlink(path); err == nil {
			return "is a symbolic link to " + infer.Quote(target) + ", which does not exist; mount or copy the target too"
		}
		return "does not exist"
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return "cannot be read: " + err.Error()
}
