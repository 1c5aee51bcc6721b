package runtimes

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"neso/internal/lazy"
)

var (
	// plainText drops byte-order marks, and reads the UTF-16 that PowerShell writes as far as it is ASCII.
	plainText = strings.NewReplacer("\ufeff", "", "\xff\xfe", "", "\xfe\xff", "", "\x00", "")
	comment   = lazy.Regexp(`(^|\s)#.*`)
	inclusion = lazy.Regexp(`^(?:-[rc]|--requirement|--constraint)[\s=]*(.+)`)
	// localSource matches a wheel, a project or a folder of wheels, given by its path.
	localSource = lazy.Regexp(`^(?:(?:-[ef]|--editable|--find-links)[\s=]*(?:file:(?://)?)?([^\s;\[]+)|(?:\S+\s*@\s*)?file:(?://)?([^\s;\[]+)|([^\s;\[]*(?:/[^\s;\[]*|\.whl|\.tar\.gz|\.zip)|\.+)(?:[\s;\[]|$))`)
)

// requirementsKey stands for a requirements file and the local files that it names,
// wherever they lie, so that models with the same needs share an environment.
func requirementsKey(path string) (string, error) {
	hash := sha256.New()
	seen := map[string]bool{}
	var add func(file string) error
	add = func(file string) error {
		if seen[file] {
			return nil
		}
		seen[file] = true
		content, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		fmt.Fprintf(hash, "%q\n", content)
		for line := range strings.Lines(plainText.Replace(string(content))) {
			line = strings.TrimSpace(comment().ReplaceAllString(line, ""))
			if match := inclusion().FindStringSubmatch(line); match != nil {
				_ = add(beside(file, match[1])) // pip fetches a URL, and reports a missing file
			} else if match := localSource().FindStringSubmatch(line); match != nil {
				source := beside(path, match[1]+match[2]+match[3])
				describeTree(hash, source)
				if strings.HasPrefix(line, "-e") || strings.HasPrefix(line, "--editable") {
					fmt.Fprintln(hash, source) // it is imported from where it lies
				}
			}
		}
		return nil
	}
	err := add(path)
	return string(hash.Sum(nil)), err
}

func beside(file, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(file), name)
}

// describeTree lists the files at root, without what building them leaves there.
func describeTree(out io.Writer, root string) {
	root, err := filepath.EvalSymlinks(root)
	if err != nil {
		return
	}
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			if name := entry.Name(); path != root && (name == "build" || name == "__pycache__" || name[0] == '.' || strings.HasSuffix(name, ".egg-info")) {
				return fs.SkipDir
			}
		} else if info, err := os.Stat(path); err == nil {
			fmt.Fprintf(out, "%q %d %d\n", path[len(root):], info.Size(), info.ModTime().UnixNano())
		}
		return nil
	})
}
