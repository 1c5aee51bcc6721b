package environment

import (
	"bytes"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"neso/internal/repository/archivetest"
)

// Nothing is written outside the folder, and in one that is accepted only an interpreter's link leads out.
func FuzzExtract(f *testing.F) {
	f.Add("5 lib/\n0 lib/a.py x\n2 lib64 lib\n1 lib/b.py lib/a.py\n2 bin/python /in", uint16(0))
	f.Add("2 up ..\n0 up/x y", uint16(0))
	f.Add("2 a/b ..\n2 c a/b/..\n0 /x\n1 d /x", uint16(0))
	f.Add("2 bin/python /in\n2 lib bin/python\n0 lib/x", uint16(600))
	sandbox := archivetest.NewSandbox(f)
	f.Fuzz(func(t *testing.T, script string, cut uint16) {
		if extract(t.Context(), bytes.NewReader(sandbox.Archive(t, script, cut)), sandbox.Dir) != nil {
			return
		}
		inside, _ := filepath.EvalSymlinks(sandbox.Dir)
		_ = filepath.WalkDir(inside, func(path string, _ fs.DirEntry, _ error) error {
			target, err := filepath.EvalSymlinks(path)
			if err == nil && !strings.HasPrefix(target+"/", inside+"/") && !interpreterLink().MatchString(path[len(inside)+1:]) {
				t.Errorf("%s leads to %s", path, target)
			}
			return nil
		})
	})
}
