package repository

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"neso/internal/infer"
)

// lay changes to a new directory and makes "folder/", "link -> target",
// "file = content" and "file" in it.
func lay(t *testing.T, items ...string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for _, item := range items {
		path, target, isLink := strings.Cut(item, " -> ")
		path, content, hasContent := strings.Cut(path, " = ")
		if !hasContent {
			content = "content"
		}
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		switch {
		case err != nil, strings.HasSuffix(path, "/"):
		case isLink:
			err = os.Symlink(target, path)
		default:
			err = os.WriteFile(path, []byte(content), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func checkError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || infer.CodeOf(err) != infer.InvalidArgument {
		t.Errorf("got: %v\nwant InvalidArgument with: %s", err, want)
	}
}

func checkSkipped(t *testing.T, got []Skipped, want map[string]string) {
	t.Helper()
	if len(got) != len(want) {
		t.Errorf("skipped %d, want %d: %q", len(got), len(want), got)
	}
	for _, s := range got {
		if reason, ok := want[s.Path]; !ok || !strings.Contains(s.Reason, reason) {
			t.Errorf("skipped %s as %q, want %q", s.Path, s.Reason, reason)
		}
	}
}

func TestScan(t *testing.T) {
	lay(t, "root -> r",
		"r/plain/1/model.onnx", "r/7/1/model.onnx", "r/.hidden-model/1/model.onnx",
		"r/..2026_01/mounted/1/model.onnx", "r/..data -> ..2026_01", "r/mounted -> ..data/mounted",
		"r/config-only/config.pbtxt", "r/flat/model.onnx", "r/lettered/v1/model.onnx",
		"r/lost+found/", "r/.git/1/x", "r/__MACOSX/plain/1/._model.onnx", "r/plain~/1/model.onnx", "r/.vscode/settings.json",
		"r/README.md", "r/bert.onnx", "r/notes/todo.txt", "r/empty/", "r/nested/m/1/model.onnx",
		"r/dangling -> /no/such/model", "r/loop -> loop", "r/a\nb/1/model.onnx")
	models, skipped, err := Scan("root")
	if err != nil {
		t.Fatal(err)
	}
	var want []Model
	for _, name := range []string{".hidden-model", "7", "config-only", "flat", "lettered", "mounted", "plain"} {
		want = append(want, Model{name, "root/" + name, "root"})
	}
	if diff := cmp.Diff(want, models); diff != "" {
		t.Error(diff)
	}
	const tool = "another tool"
	checkSkipped(t, skipped, map[string]string{
		"root/..2026_01": tool, "root/..data": tool, "root/lost+found": tool, "root/.git": tool, "root/__MACOSX": tool, "root/plain~": tool,
		"root/.vscode":   "hidden",
		"root/README.md": "it is a file",
		"root/bert.onnx": "move it to 'bert/1/model.onnx'",
		"root/notes":     "holds no config.pbtxt",
		"root/empty":     "holds no config.pbtxt",
		"root/nested":    "holds model folders, such as 'm'",
		"root/dangling":  "symbolic link to '/no/such/model', which does not exist",
		"root/loop":      "too many levels of symbolic links",
		"root/a\nb":      "rename it",
	})
}

func TestScanErrors(t *testing.T) {
	lay(t, "bare/1/model.onnx", "configured/config.pbtxt", "configured/1/", "file", "link -> gone")
	for root, want := range map[string]string{
		"bare":       "'bare' is itself a model's folder; give the folder that holds it",
		"configured": "is itself a model's folder",
		"absent":     "'absent' does not exist",
		"file":       "not a directory",
		"link":       "symbolic link to 'gone'",
	} {
		_, _, err := Scan(root)
		checkError(t, err, want)
	}
	if _, _, err := Scan("s3://bucket/models"); infer.CodeOf(err) != infer.Unsupported {
		t.Errorf("a URL: got %v", err)
	}
}

func TestVersions(t *testing.T) {
	lay(t, "m/0/", "m/2/", "m/10/", "m/3 -> 2", "m/4 -> gone", "m/5", "m/06/", "m/v7/", "m/-1/", "m/+8/", "m/99999999999999999999/",
		"m/config.pbtxt", "m/labels.txt", "m/configs/", "m/warmup/", "m/.ipynb_checkpoints/")
	versions, skipped, err := Versions("m")
	if diff := cmp.Diff([]int64{0, 2, 3, 10}, versions); err != nil || diff != "" {
		t.Error(err, diff)
	}
	checkSkipped(t, skipped, map[string]string{
		"m/4": "symbolic link to 'gone'", "m/5": "it is a file", "m/06": "rename it to '6'", "m/v7": "rename it to '7'",
		"m/-1": "plain number", "m/+8": "plain number", "m/99999999999999999999": "plain number",
	})
	if _, _, err := Versions("absent"); infer.CodeOf(err) != infer.NotFound {
		t.Errorf("an absent model: got %v", err)
	}
}

func TestWrongLayouts(t *testing.T) {
	for item, want := range map[string]string{
		"m/labels.txt":        "create 'm/1' and put the model file in it",
		"m/model.onnx":        "create 'm/1' and move 'model.onnx' into it",
		"m/v1/model.onnx":     "'v1' does not count, as a version folder is named by a plain number; rename it to '1'",
		"m/01/model.onnx":     "'01' does not count",
		"m/latest/model.onnx": "rename 'latest' to '1'",
		"m/1 -> ../blobs/a":   "'1' does not count, as it is a symbolic link to '../blobs/a'",
	} {
		lay(t, "m/config.pbtxt", item)
		_, _, err := Versions("m")
		checkError(t, err, "'m' has no version folder: "+want)
	}
}

func TestCheckName(t *testing.T) {
	for _, name := range []string{"m", "bert v1.5", "模型", "a..b", ".m"} {
		if err := CheckName(name); err != nil {
			t.Error(err)
		}
	}
	for _, name := range []string{"", " ", ".", "..", "a/b", "/", "a\x00", "\xff", strings.Repeat("m", 256)} {
		checkError(t, CheckName(name), "invalid model name")
	}
}

func TestCheckArtifact(t *testing.T) {
	for want, items := range map[string][]string{
		"is a Git LFS pointer":             {"blob = version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "1/model.onnx -> ../blob"},
		"is empty; copy":                   {"1/model.onnx = "},
		"is a symbolic link to '../blob'":  {"1/model.onnx -> ../blob"},
		"its folder is empty":              {"1/"},
		"its folder holds 'model.pt'":      {"1/model.pt"},
		"filename to 'resnet.onnx' in":     {"1/resnet.onnx", "1/._resnet.onnx", "1/README.md"},
		"filename to 'onnx/model.onnx' in": {"1/onnx/model.onnx"},
		"to one of 'fp16.onnx', 'q8.onnx'": {"1/fp16.onnx", "1/q8.onnx"},
	} {
		lay(t, items...)
		checkError(t, CheckArtifact("1/model.onnx"), want)
	}
	lay(t, "blob", "link -> blob", "folder/")
	for _, path := range []string{"blob", "link", "folder"} {
		if err := CheckArtifact(path); err != nil {
			t.Error(err)
		}
	}
}

func TestReadFile(t *testing.T) {
	lay(t, "four = 1234", "folder/")
	if err := syscall.Mkfifo("pipe", 0o600); err != nil {
		t.Fatal(err)
	}
	if data, err := ReadFile("four", 4); string(data) != "1234" {
		t.Errorf("got %q, %v", data, err)
	}
	for path, want := range map[string]string{"four": "above the limit of 3", "folder": "is a folder", "pipe": "not a regular file"} {
		_, err := ReadFile(path, 3)
		checkError(t, err, want)
	}
}
