package runtimes

import (
	"bytes"
	"compress/gzip"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"neso/internal/repository/archivetest"
)

// Only plain files come out, and only into the folder.
func FuzzUntar(f *testing.F) {
	f.Add("0 src/a/b.c x\n0 other/c y\n0 src/.git z\n2 src/link ..\n0 src/link/x\n0 src/../../x", uint16(0))
	sandbox, archive := archivetest.NewSandbox(f), filepath.Join(f.TempDir(), "source.tar.gz")
	packer, _ := gzip.NewWriterLevel(nil, gzip.NoCompression)
	f.Fuzz(func(t *testing.T, script string, cut uint16) {
		var packed bytes.Buffer
		packer.Reset(&packed)
		_, _ = packer.Write(sandbox.Archive(t, script, cut))
		_ = packer.Close()
		if err := os.WriteFile(archive, packed.Bytes(), 0o600); err != nil {
			t.Fatal(err)
		}
		_ = untar(t.Context(), archive, "src", sandbox.Dir)
		_ = filepath.WalkDir(sandbox.Dir, func(path string, entry fs.DirEntry, _ error) error {
			if !entry.IsDir() && !entry.Type().IsRegular() {
				t.Errorf("%s is a %v", path, entry.Type())
			}
			return nil
		})
	})
}

// A key follows a file that is included, however the rest of the requirements are written.
func FuzzRequirements(f *testing.F) {
	f.Add("numpy==2.2 # pinned\n-c requirements.txt\n-e .\nx @ file:wheels/x.whl\nwheels/y.whl[extra]; python_version>'3'")
	f.Add("\xff\xfe-\x00r\x00 \x00a\x00\r\x00\n\x00--find-links=wheels")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		if bare := strings.ReplaceAll(text, "\x00", ""); strings.Contains(plainText.Replace(bare), "..") {
			t.Skip("it would read beyond the test's folder")
		}
		text = strings.ReplaceAll(text, "/", "w/") // likewise
		keyWith := func(included string) string {
			for name, content := range map[string]string{"requirements.txt": text + "\n-r base.txt\n", "base.txt": included} {
				if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			key, err := requirementsKey(filepath.Join(dir, "requirements.txt"))
			if err != nil {
				t.Fatal(err)
			}
			return key
		}
		if keyWith("torch==1") == keyWith("torch==2") {
			t.Error("a change to the included file kept the key")
		}
	})
}
