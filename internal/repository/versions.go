package repository

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"

	"neso/internal/infer"
	"neso/internal/lazy"
)

// nearVersion matches what people name a version folder: 1, 01, v1, version_1, 1.0.
var nearVersion = lazy.Regexp(`(?i)^\s*(?:v|ver|version)?[ _-]?0*(\d{1,18})(?:\.\d+)*\s*$`)

// Versions lists a model's version folders in ascending order. It fails if there
// is none, and then says how to lay out what it found.
func Versions(modelDir string) (versions []int64, skipped []Skipped, err error) {
	entries, err := list(modelDir)
	if err != nil {
		code := infer.InvalidArgument
		if errors.Is(err, fs.ErrNotExist) {
			code = infer.NotFound
		}
		return nil, nil, infer.Errorf(code, "model folder %s %s", infer.Quote(modelDir), whyUnreadable(modelDir, err))
	}
	for _, e := range entries {
		version, ok := parseVersion(e.name)
		if ok && e.isDir {
			versions = append(versions, version)
		} else if reason := whyNoVersion(e); reason != "" {
			skipped = append(skipped, Skipped{e.path, reason})
		}
	}
	if len(versions) == 0 {
		return nil, skipped, infer.Invalidf("%s has no version folder: %s", infer.Quote(modelDir), layoutFix(modelDir, entries))
	}
	slices.Sort(versions)
	return versions, skipped, nil
}

// parseVersion accepts only a number's plain spelling, so that no two folders
// can be the same version.
func parseVersion(name string) (int64, bool) {
	version, err := strconv.ParseInt(name, 10, 64)
	return version, err == nil && version >= 0 && strconv.FormatInt(version, 10) == name
}

func looksLikeVersion(e entry) bool {
	_, ok := parseVersion(e.name)
	return (e.isDir || e.broken != nil) && (ok || nearVersion().MatchString(e.name))
}

// whyNoVersion returns the reason to give for an entry that is no version, or ""
// for one that nobody would take for a version.
func whyNoVersion(e entry) string {
	_, isNumber := parseVersion(e.name)
	switch {
	case isHousekeeping(e.name), e.name == "configs", e.name == "warmup", e.name == "initial_state":
		return ""
	case e.broken != nil:
		return "it " + whyUnreadable(e.path, e.broken)
	case !e.isDir && isNumber:
		return "it is a file, and a version is a folder"
	case !e.isDir:
		return ""
	}
	const rule = "a version folder is named by a plain number"
	if match := nearVersion().FindStringSubmatch(e.name); match != nil {
		return rule + "; rename it to '" + match[1] + "'"
	}
	return rule + ", such as '1'"
}

func layoutFix(modelDir string, entries []entry) string {
	entries = slices.DeleteFunc(entries, func(e entry) bool { return isHousekeeping(e.name) })
	first := infer.Quote(filepath.Join(modelDir, "1"))
	if i := slices.IndexFunc(entries, looksLikeVersion); i >= 0 {
		return infer.Quote(entries[i].name) + " does not count, as " + whyNoVersion(entries[i])
	}
	for _, e := range entries {
		if isModelFile(e.name) {
			return "create " + first + " and move " + infer.Quote(e.name) + " into it"
		}
	}
	for _, e := range entries {
		// A file or an unreadable folder lists nothing, and so offers no fix.
		contents, _ := list(e.path)
		if slices.ContainsFunc(contents, func(c entry) bool { return isModelFile(c.name) }) {
			return "rename " + infer.Quote(e.name) + " to '1'"
		}
	}
	return "create " + first + " and put the model file in it"
}
