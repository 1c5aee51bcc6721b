package repository

import (
	"bytes"
	"os"
	"testing"

	"neso/internal/infer"
	"neso/internal/repository/archivetest"
)

// Whatever is pushed, it is a version or the client's mistake, and it can be taken back whole.
func FuzzReceive(f *testing.F) {
	f.Add("0 model/config.pbtxt name\n5 version/\n0 version/model.onnx weights\n0 model/warmup/x 1", uint16(0))
	f.Add("0 version/a x\n0 version/a/b y", uint16(0))
	f.Add("2 version/link ..\n0 version/link/x\n0 model/../../x\n0 /x\n0 model/1/x", uint16(0))
	f.Add("0 version/model.onnx weights", uint16(1024))
	sandbox := archivetest.NewSandbox(f)
	f.Fuzz(func(t *testing.T, script string, cut uint16) {
		upload, err := Receive(sandbox.Dir, "m", bytes.NewReader(sandbox.Archive(t, script, cut)))
		if err == nil {
			if cut > 0 {
				t.Errorf("it took an archive that lacks %d bytes", cut)
			}
			var version int64
			if version, err = upload.Commit(infer.Latest); err == nil {
				if onDisk, _, err := Versions(Place(sandbox.Dir, "m").Dir); len(onDisk) != 1 || onDisk[0] != version {
					t.Errorf("after version %d the model has %v, %v", version, onDisk, err)
				}
				err = upload.Revert()
			}
			upload.Discard()
		}
		if err != nil && (infer.CodeOf(err) == infer.Internal || infer.Printable(err.Error()) != err.Error()) {
			t.Errorf("the error is not the client's, in one line: %q", err)
		}
		if left, _ := os.ReadDir(sandbox.Dir); len(left) > 0 {
			t.Errorf("the repository is left with %v", left)
		}
	})
}
