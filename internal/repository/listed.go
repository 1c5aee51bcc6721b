package repository

import (
	"slices"
	"strings"
)

// What follows judges by names alone, for a repository that is a listing and not a folder.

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
