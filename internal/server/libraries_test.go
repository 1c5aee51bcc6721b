package server

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"neso/internal/backend"
	"neso/internal/infer"
	"neso/internal/lifecycle"
	"neso/internal/mirror"
	"neso/internal/observe"
	"neso/internal/pb"
)

// withFiles returns a server's options for the folders models and backends, in a new working directory.
func withFiles(t *testing.T, takeOver []string, files map[string]string) *Options {
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	o := &Options{BackendOptions: BackendOptions{BackendDir: "backends", Libraries: LibraryOptions{TakeOver: takeOver}}}
	models := &o.Engine.Models
	*models = lifecycle.Options{Repositories: []string{"models"}, Backends: map[string]backend.Backend{}, Log: slog.New(slog.DiscardHandler)}
	t.Cleanup(o.AddPython(models, 1, nil, new(observe.Custom)))
	o.AddLibraries(new(observe.Custom))
	return o
}

func TestWhichModelsALibraryRuns(t *testing.T) {
	files := map[string]string{
		"models/m/1/libtriton_mine.so": "", "models/m/libtriton_onnxruntime.so": "", "backends/python/libtriton_python.so": "",
		"backends/both/libtriton_both.so": "", "backends/both/model.py": "",
	}
	for _, c := range []struct {
		backend, runtime  string
		plain, takingOver bool
	}{
		{backend: "mine", plain: true, takingOver: true},
		{backend: "nowhere"},
		{backend: "openvino"},
		{backend: "onnxruntime", takingOver: true},
		{backend: "python", takingOver: true},
		{backend: "python", runtime: "libtriton_python.so", takingOver: true},
		{backend: "python", runtime: "libmine.so", plain: true, takingOver: true},
		{backend: "both", takingOver: true},
		{backend: "both", runtime: "model.py"},
	} {
		cfg := &pb.ModelConfig{Backend: c.backend, Runtime: c.runtime}
		plain := withFiles(t, nil, files).Engine.Models.Config.IsLibrary(cfg, "models/m")
		takingOver := withFiles(t, []string{c.backend}, files).Engine.Models.Config.IsLibrary(cfg, "models/m")
		if plain != c.plain || takingOver != c.takingOver {
			t.Errorf("%+v: got %v and %v", c, plain, takingOver)
		}
	}
}

func TestAStrangerCannotChooseALibraryOrItsParameters(t *testing.T) {
	s := (&server{Options: *withFiles(t, nil, map[string]string{
		"models/m/config.pbtxt": `backend: "mine" parameters { key: "plugin" value { string_value: "a.so" } }`, "models/m/1/.keep": "",
		"backends/mine/libtriton_mine.so": "", "backends/other/libtriton_other.so": "",
	})}).guardUploads(obliging{}, HTTP, everywhere)
	const same = `,"parameters":{"plugin":{"string_value":"a.so"}}}`
	for config, refused := range map[string]bool{
		`{"backend":"mine","max_batch_size":8` + same:                        false,
		`{"backend":"other"` + same:                                          true,
		`{"backend":"mine","runtime":"b.so"` + same:                          true,
		`{"backend":"mine","parameters":{"plugin":{"string_value":"b.so"}}}`: true,
	} {
		if err := s.Load(t.Context(), "m", infer.Override{Config: config}); (infer.CodeOf(err) == infer.Forbidden) != refused {
			t.Errorf("%s: got %v", config, err)
		}
	}
}

func TestAStrangerCannotChooseALibraryInAStore(t *testing.T) {
	o := withFiles(t, []string{"pytorch"}, map[string]string{"backends/based/model.py": ""})
	for name, value := range map[string]string{"AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none", "AWS_REGION": "none", "AWS_EC2_METADATA_DISABLED": "true"} {
		t.Setenv(name, value)
	}
	empty := httptest.NewServer(http.NotFoundHandler())
	defer empty.Close()
	models := &o.Engine.Models
	store, err := mirror.Open(t.Context(), "s3://"+empty.URL+"/bucket", mirror.Options{Dir: t.TempDir(), Log: models.Log})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	models.Repositories, models.Stores = []string{store.URL()}, map[string]*mirror.Mirror{store.URL(): store}
	held := store.Place("held").Dir
	if err := errors.Join(os.MkdirAll(filepath.Join(held, "1"), 0o755), os.WriteFile(filepath.Join(held, "config.pbtxt"), []byte(`backend: "mine"`), 0o644)); err != nil {
		t.Fatal(err)
	}

	s := (&server{Options: *o}).guardUploads(obliging{}, HTTP, everywhere)
	const plugin = `"parameters":{"plugin":{"string_value":"/b.so"}}}`
	for _, c := range []struct {
		model, config string
		refused       bool
	}{
		{"held", `{"backend":"mine","max_batch_size":8}`, false},
		{"held", `{"backend":"mine",` + plugin, true},
		{"held", `{"backend":"other"}`, true},
		{"remote", `{"backend":"mine"}`, true},
		{"remote", `{"backend":"python","runtime":"b.so"}`, true},
		{"remote", `{"platform":"pytorch_libtorch",` + plugin, true},
		{"remote", `{"backend":"python",` + plugin, false},
		{"remote", `{"backend":"based",` + plugin, false},
	} {
		if err := s.Load(t.Context(), c.model, infer.Override{Config: c.config}); (infer.CodeOf(err) == infer.Forbidden) != c.refused {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
