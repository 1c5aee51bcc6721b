package artifacts

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"neso/internal/snapshot"
)

// layout numbers the format of python/neso/_mapped.py and _snapshot.py.
const layout = "2"

// recipe lists what the result of a build may depend on.
func (m *model) recipe(args openArgs) (snapshot.Recipe, error) {
	config, err := proto.MarshalOptions{Deterministic: true}.Marshal(m.spec.Config)
	if err != nil {
		return snapshot.Recipe{}, err
	}
	files := fileSet{}
	if args.Code != "" {
		files["code"] = args.Code
	}
	return snapshot.Recipe{Files: files, Facts: map[string]string{
		"backend": "python", "layout": layout, "environment": m.environmentID, "key": args.Key, "changes": fmt.Sprintf("%q", args.Changes),
		"version": strconv.FormatInt(m.spec.Version, 10), "config": fmt.Sprintf("%x", sha256.Sum256(config)),
	}}, errors.Join(files.add("model", m.spec.Dir, nil), files.add("version", m.spec.VersionDir, nil))
}

// A fileSet is a recipe's files.
type fileSet map[string]string

// add follows links. above is the folders that lead to dir.
func (s fileSet) add(name, dir string, above []fs.FileInfo) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		info, err := os.Stat(path)
		switch {
		case err != nil: // a link to nowhere, or a file that has just gone
		case info.Mode().IsRegular():
			s[name+"/"+entry.Name()] = path
		case !info.IsDir(), isIgnored(path), name == "model" && isVersion(entry.Name()):
		case !slices.ContainsFunc(above, func(a fs.FileInfo) bool { return os.SameFile(a, info) }):
			if err := s.add(name+"/"+entry.Name(), path, append(above, info)); err != nil {
				return err
			}
		}
	}
	return nil
}

func isVersion(name string) bool { return strings.Trim(name, "0123456789") == "" }

// isIgnored picks caches, and environments, which count by their ID.
func isIgnored(dir string) bool {
	name := filepath.Base(dir)
	return name == "__pycache__" || name[0] == '.' || slices.ContainsFunc([]string{"pyvenv.cfg", "conda-meta"}, func(mark string) bool {
		_, err := os.Lstat(filepath.Join(dir, mark))
		return err == nil
	})
}
