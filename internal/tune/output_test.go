package tune

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// writeTree makes files under a new folder. A content of "-> TARGET" makes a link.
func writeTree(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, content := range files {
		path := filepath.Join(root, name)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if target, isLink := strings.CutPrefix(content, "-> "); err == nil && isLink {
			err = os.Symlink(target, path)
		} else if err == nil {
			err = os.WriteFile(path, []byte(content), 0o400)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func filesUnder(t *testing.T, root string) (names []string) {
	t.Helper()
	err := filepath.WalkDir(root, func(path string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, path[len(root)+1:]+strings.Trim(entry.Type().String(), "-"))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return names
}

func TestOutputIsRefused(t *testing.T) {
	root := writeTree(t, map[string]string{
		"home/repo/m/1/model.onnx": "x",
		"home/repo/linked":         "-> ../../store/linked",
		"store/linked/1/model.py":  "x",
		"shortcut":                 "-> home/repo",
		"notes/todo.txt":           "x",
		"foreign/run.json":         `{"version": 1}`,
		"torn/run.json":            `{"version": 1, "fingerprint": "a", "tri`,
		"later/run.json":           `{"version": 2, "fingerprint": "a"}`,
		"added/run.json":           `{"version": 1, "fingerprint": "a"}`,
		"added/models/mine":        "x",
	})
	before := filesUnder(t, root)
	for out, want := range map[string]string{
		"home/repo":        "inside the model repository",
		"home/repo/a/b":    "inside the model repository",
		"shortcut/out":     "inside the model repository",
		"store/linked/out": "inside the model repository",
		"home":             "holds the model repository",
		"store":            "holds the model repository",
		"notes":            "it holds 'todo.txt'",
		"notes/todo.txt":   "not a directory",
		"foreign":          "not a record of neso tune",
		"torn":             "damaged",
		"later":            "from a later Neso",
		"added":            "not as neso tune left it",
	} {
		if _, err := openOutput(filepath.Join(root, out), filepath.Join(root, "home/repo")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", out, err, want)
		}
	}
	if after := filesUnder(t, root); !slices.Equal(after, before) {
		t.Errorf("the files became %v", after)
	}
}

func TestCopyHasWhatTheModelsNeedAndNoLinks(t *testing.T) {
	root := writeTree(t, map[string]string{
		"repo/pipe/config.pbtxt":        `platform: "ensemble" ensemble_scheduling { step { model_name: "first" } }`,
		"repo/first/config.pbtxt":       `parameters { key: "EXECUTION_ENV_PATH" value { string_value: "$$TRITON_MODEL_DIRECTORY/../env.tar.gz" } }`,
		"repo/first/1/model.py":         `InferenceRequest(model_name="second"); print("other")`,
		"repo/first/1/__pycache__/m.py": "x",
		"repo/first/1/loop":             "-> ..",
		"repo/first/1/dangling":         "-> nowhere",
		"repo/second/1/model.onnx":      "-> ../../../blob",
		"repo/other/1/model.onnx":       "x",
		"repo/env.tar.gz":               "x",
		"blob":                          "weights",
	})
	c, err := planCopy(filepath.Join(root, "repo"), []string{"pipe"})
	if err != nil {
		t.Fatal(err)
	}
	c.dir = t.TempDir()
	if err := c.fetch(); err != nil {
		t.Fatal(err)
	}
	want := []string{"env.tar.gz", "first/1/model.py", "first/config.pbtxt", "pipe/config.pbtxt", "second/1/model.onnx"}
	if got := filesUnder(t, c.dir); !slices.Equal(got, want) {
		t.Errorf("copied %v, want %v", got, want)
	}
	if want := []string{"pipe", "first"}; !slices.Equal(c.tuned, want) {
		t.Errorf("tuned %v, want %v", c.tuned, want)
	}
}
