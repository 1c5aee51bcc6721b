// Package archivetest helps to fuzz what unpacks tar archives. A header's checksum would
// stop nearly every mutation of an archive, so the fuzzer writes a script for one.
package archivetest

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// maxClimbs is how many times a script may say "..". The sandbox is deeper than that.
const maxClimbs = 4

// A Sandbox has an empty folder to unpack in, and room around it for a faulty unpacker to be caught in.
type Sandbox struct {
	Dir     string
	root    string
	outside []string
}

// NewSandbox returns one that lasts for the fuzz target.
func NewSandbox(f *testing.F) *Sandbox {
	s := &Sandbox{root: f.TempDir()}
	s.Dir = filepath.Join(s.root, strings.Repeat("in/", maxClimbs+1))
	if err := os.MkdirAll(s.Dir, 0o755); err != nil {
		f.Fatal(err)
	}
	s.outside = s.listOutside()
	return s
}

// Archive makes an entry of each line, "TYPEFLAG NAME [CONTENT OR LINK]", and leaves
// out the last cut bytes. An absolute path is taken from the top of the sandbox. When the
// test ends, it fails if anything was made outside Dir, and Dir is emptied.
func (s *Sandbox) Archive(t *testing.T, script string, cut uint16) []byte {
	if strings.Count(script, "..") > maxClimbs {
		t.Skip("it could climb out of the sandbox")
	}
	t.Cleanup(func() {
		if outside := s.listOutside(); !slices.Equal(outside, s.outside) {
			t.Errorf("it wrote outside its folder: %q", outside)
		}
		entries, _ := os.ReadDir(s.Dir)
		for _, e := range entries {
			_ = os.RemoveAll(filepath.Join(s.Dir, e.Name()))
		}
	})
	confine := func(path string) string {
		if filepath.IsAbs(path) {
			return s.root + filepath.Clean(path)
		}
		return path
	}
	var out bytes.Buffer
	for line := range strings.Lines(script) {
		words := append(strings.Fields(line), "0", "", "")
		if len(words) < 5 {
			continue
		}
		header, content := &tar.Header{Typeflag: words[0][0], Name: confine(words[1]), Mode: 0o644}, words[2]
		if header.Typeflag == tar.TypeReg {
			header.Size = int64(len(content))
		} else {
			header.Linkname, content = confine(content), ""
		}
		// A writer for each entry, as one that has refused a header is of no more use.
		if w := tar.NewWriter(&out); w.WriteHeader(header) == nil {
			_, _ = w.Write([]byte(content))
			_ = w.Flush()
		}
	}
	_ = tar.NewWriter(&out).Close()
	return out.Bytes()[:max(out.Len()-int(cut), 0)]
}

func (s *Sandbox) listOutside() (paths []string) {
	_ = filepath.WalkDir(s.root, func(path string, _ fs.DirEntry, err error) error {
		if paths = append(paths, path); path == s.Dir {
			return fs.SkipDir
		}
		return err
	})
	return paths
}
