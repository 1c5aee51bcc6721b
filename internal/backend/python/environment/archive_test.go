package environment

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

func file(name string) tar.Header { return tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755} }

func symlink(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
}

func hardLink(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// archiveOf gives each file its name as its content.
func archiveOf(t *testing.T, entries ...tar.Header) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, entry := range entries {
		if entry.Typeflag == tar.TypeReg {
			entry.Size = int64(len(entry.Name))
		}
		must(t, w.WriteHeader(&entry))
		_, err := w.Write([]byte(entry.Name)[:entry.Size])
		must(t, err)
	}
	must(t, w.Close())
	return archive.Bytes()
}

func TestExtractKeepsFilesAndLinks(t *testing.T) {
	plain := archiveOf(t, file("./lib/a"), symlink("lib64", "lib"), hardLink("b", "./lib/a"),
		symlink("bin/python3", "/usr/bin/python3"), symlink("bin/python", "python3"), symlink("dangling", "lib/none"))
	var gzipped bytes.Buffer
	w := gzip.NewWriter(&gzipped)
	_, _ = w.Write(plain)
	must(t, w.Close())
	for _, archive := range [][]byte{plain, gzipped.Bytes(), zstd.EncodeTo(nil, plain)} {
		dir := t.TempDir()
		must(t, extract(t.Context(), bytes.NewReader(archive), dir))
		for _, name := range []string{"lib64/a", "b"} {
			if content, err := os.ReadFile(filepath.Join(dir, name)); string(content) != "./lib/a" {
				t.Errorf("%s has %q, %v", name, content, err)
			}
		}
	}
	if err := extract(t.Context(), bytes.NewReader(gzipped.Bytes()[:gzipped.Len()-4]), t.TempDir()); err == nil {
		t.Error("an archive that was cut short was unpacked")
	}
}

func TestExtractStaysInItsFolder(t *testing.T) {
	outside := t.TempDir()
	dir := filepath.Join(outside, "env")
	for name, entries := range map[string][]tar.Header{
		"a parent":             {file("../x")},
		"an absolute name":     {file(filepath.Join(outside, "x"))},
		"a write through link": {symlink("up", ".."), file("up/x")},
		"an interpreter's":     {symlink("bin/python", outside), file("bin/python/x")},
		"a link outside":       {symlink("lib", outside)},
		"a chain of links":     {symlink("a/b", ".."), symlink("c", "a/b/..")},
		"a hard link":          {hardLink("x", "../y")},
		"a pipe":               {{Typeflag: tar.TypeFifo, Name: "x"}},
	} {
		must(t, os.Mkdir(dir, 0o755))
		if err := extract(t.Context(), bytes.NewReader(archiveOf(t, entries...)), dir); err == nil || !strings.HasPrefix(err.Error(), "entry '") {
			t.Errorf("%s: got %v", name, err)
		}
		must(t, os.RemoveAll(dir))
		if left, _ := os.ReadDir(outside); len(left) > 0 {
			t.Fatalf("%s: wrote %v", name, left)
		}
	}
}
