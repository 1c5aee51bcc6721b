package repository

import (
	"archive/tar"
	"bytes"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"

	"neso/internal/infer"
)

// archiveOf takes items as lay does, and "link => target" for a hard link.
func archiveOf(t *testing.T, items ...string) *bytes.Buffer {
	t.Helper()
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, item := range items {
		name, content, _ := strings.Cut(item, " = ")
		header := &tar.Header{Name: name, Size: int64(len(content))}
		for arrow, kind := range map[string]byte{" -> ": tar.TypeSymlink, " => ": tar.TypeLink} {
			if name, target, ok := strings.Cut(item, arrow); ok {
				header = &tar.Header{Name: name, Linkname: target, Typeflag: kind}
			}
		}
		mustSucceed(t, archive.WriteHeader(header))
		_, err := io.WriteString(archive, content)
		mustSucceed(t, err)
	}
	mustSucceed(t, archive.Close())
	return &out
}

func mustSucceed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// listing spells all that is under a folder as lay's items, but for folders with contents.
func listing(t *testing.T, dir string) (items []string) {
	t.Helper()
	mustSucceed(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		mustSucceed(t, err)
		if !entry.IsDir() {
			content, err := os.ReadFile(filepath.Join(dir, path))
			items = append(items, path+" = "+string(content))
			return err
		}
		contents, err := os.ReadDir(filepath.Join(dir, path))
		if len(contents) == 0 && path != "." {
			items = append(items, path+"/")
		}
		return err
	}))
	return items
}

func checkListing(t *testing.T, dir string, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, listing(t, dir)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

var servedModel = []string{"r/m/3/model.onnx = three", "r/m/config.pbtxt = config"}

func TestUploadShowsOnlyOnceCommitted(t *testing.T) {
	lay(t, servedModel...)
	stamp := StampVersion("r/m", 3)
	upload, err := Receive("r", "m", archiveOf(t, "./", "./version/", "./version/model.onnx = four", "version/a/b = data", "model/config.pbtxt = config", "model/labels = cat"))
	mustSucceed(t, err)
	if versions, skipped, _ := Versions("r/m"); len(versions) != 1 || len(skipped) != 0 || StampVersion("r/m", 3) != stamp {
		t.Errorf("before the commit, the model changed: versions %v, skipped %v", versions, skipped)
	}
	if version, err := upload.Commit(infer.Latest); version != 4 || err != nil {
		t.Errorf("got version %d, %v", version, err)
	}
	upload.Discard()
	checkListing(t, "r/m", "3/model.onnx = three", "4/a/b = data", "4/model.onnx = four", "config.pbtxt = config", "labels = cat")
}

func TestRevertRestoresTheRepository(t *testing.T) {
	for _, model := range []string{"m", "new"} {
		lay(t, servedModel...)
		upload, err := Receive("r", model, archiveOf(t, "model/config.pbtxt = config", "model/configs/a/b = c", "model/configs/d = e", "version/model.onnx = x"))
		mustSucceed(t, err)
		_, err = upload.Commit(7)
		mustSucceed(t, err)
		checkListing(t, filepath.Join("r", model, "7"), "model.onnx = x")
		mustSucceed(t, upload.Revert())
		upload.Discard()
		checkListing(t, ".", servedModel...)
	}
}

func TestBadArchivesLeaveNothing(t *testing.T) {
	const good = "version/model.onnx = x"
	for item, want := range map[string]string{
		"../escaped = x":                      "may not have",
		"version/../../../escaped = x":        "may not have",
		"/version/absolute = x":               "may not have",
		"model.onnx = x":                      "may not have",
		"version = x":                         "may not have",
		"model/3/model.onnx = x":              "may not have",
		"version/link -> ../../config.pbtxt":  "may not have",
		"version/link => version/model.onnx":  "may not have",
		"version/./model.onnx = again":        "given twice",
		"version/model.onnx/below = x":        "also a folder's",
		"version/" + strings.Repeat("n", 300): "not one that a file can have",
	} {
		lay(t, servedModel...)
		for _, model := range []string{"m", "new"} {
			_, err := Receive("r", model, archiveOf(t, good, item))
			checkError(t, err, want)
		}
		checkListing(t, ".", servedModel...)
	}
	_, err := Receive("r", "m", archiveOf(t, "model/labels = cat"))
	checkError(t, err, "no model file")
	_, err = Receive("r", ".git", archiveOf(t, good))
	checkError(t, err, "choose another name")
	checkListing(t, ".", servedModel...)
}

func TestArchiveCutAnywhereIsRefused(t *testing.T) {
	lay(t, servedModel...)
	whole := archiveOf(t, "version/model.onnx = x", "version/weights = "+strings.Repeat("w", 512)).Bytes()
	for size := 0; size < len(whole); size += 256 {
		if _, err := Receive("r", "m", bytes.NewReader(whole[:size])); infer.CodeOf(err) != infer.InvalidArgument {
			t.Errorf("the first %d bytes of %d: got %v", size, len(whole), err)
		}
	}
	checkListing(t, ".", servedModel...)
	// A reader may give its last bytes together with its end.
	_, err := Receive("r", "m", iotest.DataErrReader(bytes.NewReader(whole)))
	mustSucceed(t, err)
}

func TestUploadReplacesNothing(t *testing.T) {
	lay(t, servedModel...)
	archive := archiveOf(t, "model/config.pbtxt = other", "version/model.onnx = "+strings.Repeat("w", 10_000))
	if _, err := Receive("r", "m", archive); infer.CodeOf(err) != infer.AlreadyExists || archive.Len() < 10_000 {
		t.Errorf("another config: got %v, with %d bytes unread", err, archive.Len())
	}

	upload, err := Receive("r", "m", archiveOf(t, "model/a = new", "model/b = mine", "version/model.onnx = x"))
	mustSucceed(t, err)
	if _, err := upload.Commit(3); infer.CodeOf(err) != infer.AlreadyExists {
		t.Errorf("a version that exists: got %v", err)
	}
	mustSucceed(t, os.WriteFile("r/m/b", []byte("theirs"), 0o644))
	if _, err := upload.Commit(4); infer.CodeOf(err) != infer.AlreadyExists {
		t.Errorf("a file that came meanwhile: got %v", err)
	}
	upload.Discard()
	checkListing(t, "r/m", "3/model.onnx = three", "b = theirs", "config.pbtxt = config")
}

func TestNoVersionAboveTheHighest(t *testing.T) {
	lay(t, filepath.Join(VersionDir("r/m", math.MaxInt64), "model.onnx"))
	upload, err := Receive("r", "m", archiveOf(t, "version/model.onnx = x"))
	mustSucceed(t, err)
	_, err = upload.Commit(infer.Latest)
	checkError(t, err, "push a lower number")
}

func TestAbandonedUploadsAreRemoved(t *testing.T) {
	lay(t, "r/m/.neso-upload-dead/version/a", "r/m/.neso-upload-live/version/a")
	mustSucceed(t, os.Chtimes("r/m/.neso-upload-dead", time.Time{}, time.Now().Add(-2*abandonedAfter)))
	upload, err := Receive("r", "m", archiveOf(t, "version/a"))
	mustSucceed(t, err)
	upload.Discard()
	checkListing(t, "r/m", ".neso-upload-live/version/a = content")
}

func TestParcelOfAModelArrivesWithoutItsLinks(t *testing.T) {
	lay(t, "r/", "blobs/w = weights", "blobs/sub/x = x", "m/config.pbtxt = config", "m/configs/a.pbtxt = a", "m/.git/HEAD",
		"m/9/model.onnx", "m/10/model.onnx -> ../../blobs/w", "m/10/sub -> ../../blobs/sub", "m/10/.DS_Store", "m/10/empty = ")
	if !IsModelFolder("m") || IsModelFolder("m/10") {
		t.Error("a model's folder is not told from a version's")
	}
	var parcel Parcel
	var archive, progress bytes.Buffer
	mustSucceed(t, parcel.AddModel("m"))
	mustSucceed(t, parcel.Pack(&archive, &progress))
	if parcel.Size() != 15 || progress.Len() != 15 {
		t.Errorf("the size is %d, and the progress %d; want 15", parcel.Size(), progress.Len())
	}
	upload, err := Receive("r", "n", &archive)
	mustSucceed(t, err)
	_, err = upload.Commit(infer.Latest)
	mustSucceed(t, err)
	upload.Discard()
	checkListing(t, "r", "n/1/empty = ", "n/1/model.onnx = weights", "n/1/sub/x = x", "n/config.pbtxt = config", "n/configs/a.pbtxt = a")
}

func TestParcelRefusesWhatCannotBeSent(t *testing.T) {
	lay(t, "loop/a/b -> ..", "dangling/a -> nowhere", "lfs/a = "+lfsPointerPrefix, "growing")
	var parcel Parcel
	checkError(t, parcel.Add("version", "loop"), "a folder that holds it")
	checkError(t, parcel.Add("version", "dangling"), "which does not exist")
	checkError(t, parcel.Add("version", "lfs"), "Git LFS pointer")
	mustSucceed(t, parcel.Add("version/a", "growing"))
	for _, size := range []int64{1, 100} {
		mustSucceed(t, os.Truncate("growing", size))
		if err := parcel.Pack(io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), "changed while") {
			t.Errorf("got %v", err)
		}
	}
}
