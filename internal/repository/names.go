package repository

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"neso/internal/infer"
)

// maxNameLength is the longest name that a folder can have.
const maxNameLength = 255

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
	return infer.Invalidf("invalid model name %s: %s", infer.Quote(model), cause)
}

// checkVisible refuses to add a model that no scan would find.
func checkVisible(model string) error {
	if isHousekeeping(model) {
		return infer.Invalidf("a folder named %s would be skipped as a tool's leftover; choose another name", infer.Quote(model))
	}
	return nil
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

var modelExtensions = []string{".onnx", ".plan", ".savedmodel", ".graphdef", ".pt", ".pt2", ".gguf", ".safetensors"}

// isModelFile reports whether a name says that it holds a model. Python and XML
// files are too common to count under any name but the default.
func isModelFile(name string) bool {
	return !isHousekeeping(name) &&
		(name == "model.py" || name == "model.xml" || slices.Contains(modelExtensions, strings.ToLower(filepath.Ext(name))))
}

// What follows judges whole paths, for a repository that is a listing and not a folder.

// IsLeftover reports whether a path, written with slashes, is or lies in something that tools leave about.
func IsLeftover(path string) bool {
	return slices.ContainsFunc(strings.Split(path, "/"), isHousekeeping)
}

// VersionOf returns the version whose folder holds a path within a model.
func VersionOf(path string) (int64, bool) {
	folder, _, inFolder := strings.Cut(path, "/")
	version, ok := parseVersion(folder)
	return version, ok && inFolder
}

// SuggestsModel reports whether a path within a folder shows that to be meant for a model.
func SuggestsModel(path string) bool {
	name, _, isDir := strings.Cut(path, "/")
	return isConfig(name) || isModelFile(name) || looksLikeVersion(entry{name: name, isDir: isDir})
}
