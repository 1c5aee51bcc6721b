package variant

import (
	"crypto/md5"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"neso/internal/config"
	"neso/internal/repository"
	"neso/internal/tune/edit"
)

// agentFor lists files of newMaker's, each of which holds its name.
func agentFor(files ...string) string {
	text := `model_repository_agents { agents { name: "checksum"`
	for _, file := range files {
		text += fmt.Sprintf("\n"+`parameters { key: "MD5:%s" value: "%x" }`, file, md5.Sum([]byte(file)))
	}
	return text + "} }"
}

func wantVerified(t *testing.T, dir string, files ...string) {
	t.Helper()
	draft, err := config.Load(dir, "")
	must(t, err)
	must(t, draft.VerifyChecksums(t.Context(), dir, new(repository.Digests)))
	if got := config.ChecksummedFiles(draft.Config()); !slices.Equal(got, files) {
		t.Errorf("got checksums of %v, want %v", got, files)
	}
}

func TestAVariantKeepsTheChecksumsOfOtherVersions(t *testing.T) {
	listed := []string{"1/model.onnx", "2/model.onnx", "warmup/x"}
	m := newMaker(t, servedONNX, echo)
	must(t, os.WriteFile(filepath.Join(m.original.Dir, repository.ConfigFile), []byte(agentFor(listed...)), 0o644))
	v := m.Make(t.Context(), OpenVINO)
	wantOutcome(t, v, Kept, "")
	wantVerified(t, v.Dir, listed...)
}

func TestAConvertedFileIsCoveredAsTheOriginalWas(t *testing.T) {
	for listed, want := range map[string][]string{
		"2/model.onnx": {"2/model.int8.onnx", "2/model.int8.onnx.data", "2/model.onnx"},
		"warmup/x":     {"warmup/x"},
	} {
		dir, written := t.TempDir(), agentFor(listed)
		must(t, os.Mkdir(filepath.Join(dir, "2"), 0o755))
		for _, file := range []string{"2/model.int8.onnx", "2/model.int8.onnx.data"} {
			must(t, os.WriteFile(filepath.Join(dir, file), []byte(file), 0o644))
		}
		cfg := configFor(INT8, source{written: parse(t, written), served: parse(t, servedONNX)}, "model.int8.onnx")
		must(t, newMaker(t, servedONNX, echo).keepChecksums(t.Context(), cfg, 2, dir))
		text, err := edit.Rewrite([]byte(written), cfg)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, repository.ConfigFile), text, 0o644))
		wantVerified(t, dir, want...)
	}
}
