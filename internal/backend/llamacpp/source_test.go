package llamacpp

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"neso/internal/backend/llamacpp/gguf/gguftest"
	"neso/internal/infer"
)

func TestFindSource(t *testing.T) {
	const parts = "model-00001-of-00002.gguf model-00002-of-00002.gguf"
	for _, c := range []struct{ named, files, want string }{
		{"model.gguf", "model.gguf config.json model.safetensors", "model.gguf"},
		{"model.gguf", parts, parts},
		{"q4.gguf", "model.gguf q4.gguf", "q4.gguf"},
		{"q-00001-of-00002.gguf", "q-00001-of-00002.gguf q-00002-of-00002.gguf", "q-00001-of-00002.gguf q-00002-of-00002.gguf"},
		{"small", "model.gguf small/model.gguf", "small/model.gguf"},
		{"model.gguf", "model-00002-of-00002.gguf", "model-00001-of-00002.gguf' is missing: the model is split into 2 files"},
		{"model.gguf", "Llama-Q4.gguf config.json", "rename 'Llama-Q4.gguf', or set default_model_filename"},
		{"model.gguf", "", "its folder is empty"},
		{"q4.gguf", "model.gguf", "q4.gguf' does not exist"},
	} {
		spec := newSpec(t)
		spec.Config.DefaultModelFilename = c.named
		for file := range strings.FieldsSeq(c.files) {
			path := filepath.Join(spec.VersionDir, file)
			must(t, os.MkdirAll(filepath.Dir(path), 0o700))
			must(t, os.WriteFile(path, []byte("weights"), 0o600))
		}
		switch src, err := findSource(spec); {
		case err != nil && strings.Contains(c.want, " ") && strings.Contains(err.Error(), c.want):
		case err != nil:
			t.Errorf("%s: got %v, want %s", c.files, err, c.want)
		case strings.ReplaceAll(strings.Join(src.files, " "), spec.VersionDir+"/", "") != c.want:
			t.Errorf("%s: got %v, want %s", c.files, src.files, c.want)
		}
	}
}

func TestALargeFileIsNotCopied(t *testing.T) {
	spec, dir := newSpec(t), t.TempDir()
	path := gguftest.Write(t, spec.VersionDir, gguftest.Options{})[0]
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	clone, err := os.CreateTemp(t.TempDir(), "")
	must(t, err)
	defer clone.Close()

	// Which is right depends on the file system that the test runs on.
	switch err := withSettings(map[string]string{copyLimitKey: "1KiB"}).BuildSnapshot(t.Context(), spec, dir); {
	case reflink(file, clone) == nil:
		must(t, err)
	case infer.CodeOf(err) != infer.Unsupported || !strings.Contains(err.Error(), "only 1.0 KiB is copied"):
		t.Errorf("got %v", err)
	}
}
