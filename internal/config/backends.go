package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"neso/internal/infer"
	"neso/internal/repository"
	"neso/internal/spelling"
)

// A framework is a kind of model file, and how a configuration names it.
type framework struct {
	backend, platform, file string
}

// frameworks is in the order in which files are looked for, which is Triton's. A backend
// that is listed with a platform accepts no other. Options.ModelFiles come after all of them.
var frameworks = []framework{
	{"tensorflow", "tensorflow_savedmodel", "model.savedmodel"},
	{"tensorflow", "tensorflow_graphdef", "model.graphdef"},
	{"tensorrt", "tensorrt_plan", "model.plan"},
	{"onnxruntime", "onnxruntime_onnx", "model.onnx"},
	{"openvino", "", "model.xml"},
	{"pytorch", "pytorch_libtorch", "model.pt"},
	{"pytorch", "torch_aoti", "model.pt2"},
	{"python", "", "model.py"},
	llamaCPP,
}

func (d *Draft) resolveBackend(opts Options) error {
	cfg := d.cfg
	candidates := slices.DeleteFunc(slices.Clone(frameworks), func(f framework) bool {
		if cfg.GetBackend() == "" {
			return cfg.GetPlatform() != "" && cfg.GetPlatform() != f.platform
		}
		return cfg.GetBackend() != f.backend
	})
	switch {
	case cfg.GetPlatform() == "ensemble":
		return d.errorf("platform", "platform 'ensemble' needs an ensemble_scheduling block")
	case len(candidates) == 0 && cfg.GetBackend() == "":
		return d.unknownPlatform()
	case len(candidates) == 0:
		return d.resolveOtherBackend(opts)
	}

	found, ok := d.recognize(candidates)
	if !ok && cfg.GetBackend() == "" && cfg.GetPlatform() == "" {
		return d.resolveByName(opts)
	}
	if !ok {
		found = candidates[0]
	}
	if found.platform != "" && cfg.GetPlatform() != "" && cfg.GetPlatform() != found.platform {
		return d.fixf("platform", fmt.Sprintf("platform: %q", found.platform), "platform %s does not go with backend '%s'", infer.Quote(cfg.GetPlatform()), found.backend)
	}
	cfg.Backend = found.backend
	cfg.Platform = cmp.Or(cfg.GetPlatform(), found.platform)
	if found.backend == "pytorch" && d.hasTorchModule() {
		found.file = cfg.GetRuntime()
	}
	cfg.DefaultModelFilename = cmp.Or(cfg.GetDefaultModelFilename(), found.file)
	return nil
}

// recognize picks a framework by the platform, else by the file that is named,
// else by the files that are there.
func (d *Draft) recognize(candidates []framework) (framework, bool) {
	find := func(matches func(framework) bool) (framework, bool) {
		if i := slices.IndexFunc(candidates, matches); i >= 0 {
			return candidates[i], true
		}
		return framework{}, false
	}
	if platform := d.cfg.GetPlatform(); platform != "" {
		return find(func(f framework) bool { return f.platform == platform })
	}
	if file := d.cfg.GetDefaultModelFilename(); file != "" {
		return find(func(f framework) bool {
			return hasExtensionOf(file, f.file) || f == llamaCPP && d.namesLanguageModel(file)
		})
	}
	// A model with no versions is reported when they are listed for loading.
	versions, _, _ := repository.Versions(d.dir)
	var anyNames []string
	for _, version := range slices.Backward(versions) {
		names := d.filesOf(version)
		if f, ok := find(func(f framework) bool { return f != llamaCPP && slices.Contains(names, f.file) }); ok {
			return f, true
		}
		anyNames = append(anyNames, names...)
	}
	if backend, ok := d.backendInName(); ok && slices.Contains(anyNames, "model."+backend) {
		return framework{}, false
	}
	if slices.Contains(candidates, llamaCPP) && slices.ContainsFunc(versions, func(v int64) bool { return holdsLanguageModel(d.filesOf(v)) }) {
		return llamaCPP, true
	}
	// A file under another name will not load, but the error can then say so.
	return find(func(f framework) bool {
		return slices.ContainsFunc(anyNames, func(name string) bool { return hasExtensionOf(name, f.file) })
	})
}

func hasExtensionOf(name, usual string) bool {
	return !strings.HasPrefix(name, "._") && strings.EqualFold(filepath.Ext(name), filepath.Ext(usual))
}

func (d *Draft) versionDir(version int64) string { return repository.VersionDir(d.dir, version) }

func (d *Draft) filesOf(version int64) []string { return namesIn(d.versionDir(version)) }

func namesIn(dir string) []string {
	// A folder that cannot be read holds nothing to recognize.
	entries, _ := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

// backendInName reads a model name of the form NAME.BACKEND. What follows the dot
// in "bert-v1.5" is no backend.
func (d *Draft) backendInName() (string, bool) {
	_, backend, _ := strings.Cut(d.cfg.GetName(), ".")
	return backend, backend != "" && (backend[0] < '0' || backend[0] > '9')
}

// resolveByName is the last resort for a model that names no backend.
func (d *Draft) resolveByName(opts Options) error {
	if file := d.cfg.GetDefaultModelFilename(); file != "" {
		if i := slices.IndexFunc(opts.ModelFiles, func(f ModelFile) bool { return hasExtensionOf(file, f.Name) }); i >= 0 {
			d.cfg.Backend = opts.ModelFiles[i].Backend
			return nil
		}
		return d.errorf("default_model_filename", `cannot tell the backend from %s; add a line such as: backend: "onnxruntime"`, infer.Quote(file))
	}
	versions, _, err := repository.Versions(d.dir)
	if err != nil {
		return err
	}
	if backend, ok := d.backendInName(); ok {
		d.cfg.Backend, d.cfg.DefaultModelFilename = backend, "model."+backend
		return nil
	}
	if d.recognizeForest(versions) || d.recognizeEngine(versions) || d.recognizeModelFile(versions, opts.ModelFiles) {
		return nil
	}
	if backend := d.backendOfStrayLibrary(); backend != "" {
		return d.errorf("", "cannot tell the backend; to use the library in the model's folder, add this line to %s: backend: %q", repository.ConfigFile, backend)
	}
	newest := versions[len(versions)-1]
	contents := "is empty"
	if names := d.filesOf(newest); len(names) > 0 {
		contents = "holds only " + repository.QuoteNames(names)
	}
	return d.errorf("", "cannot tell the backend, as version %d %s; put a file such as model.onnx there, or set backend and default_model_filename in %s", newest, contents, repository.ConfigFile)
}

// recognizeModelFile comes last, so that a new backend takes no model from an old one.
func (d *Draft) recognizeModelFile(versions []int64, files []ModelFile) bool {
	for _, version := range slices.Backward(versions) {
		names := d.filesOf(version)
		if i := slices.IndexFunc(files, func(f ModelFile) bool { return slices.Contains(names, f.Name) }); i >= 0 {
			d.cfg.Backend, d.cfg.DefaultModelFilename = files[i].Backend, files[i].Name
			return true
		}
	}
	return false
}

// resolveOtherBackend handles a backend that only its name can select.
func (d *Draft) resolveOtherBackend(opts Options) error {
	cfg := d.cfg
	backend := cfg.GetBackend()
	if !filepath.IsLocal(backend) || strings.Contains(backend, "/") {
		return d.errorf("backend", "backend %s is a path; give a name such as 'onnxruntime'", infer.Quote(backend))
	}
	if d.isLibrary(opts) {
		return nil // it knows its own files
	}
	if i := slices.IndexFunc(opts.ModelFiles, func(f ModelFile) bool { return f.Backend == backend }); i >= 0 {
		cfg.DefaultModelFilename = cmp.Or(cfg.GetDefaultModelFilename(), opts.ModelFiles[i].Name)
		return nil
	}
	if found, ok := d.recognize(frameworks); ok && resembles(backend, found) {
		return d.fixf("backend", fmt.Sprintf("backend: %q", found.backend), "unknown backend %s", infer.Quote(backend))
	}
	switch {
	case cfg.GetDefaultModelFilename() != "":
	case backend == vLLMBackend:
		cfg.DefaultModelFilename = vLLMFile
	case backend == tensorRTLLMBackend:
		cfg.DefaultModelFilename = tensorRTLLMFile
	case backend == forestBackend:
		modelType := cfg.GetParameters()["model_type"].GetStringValue()
		if cfg.DefaultModelFilename = forestFiles[modelType]; cfg.GetDefaultModelFilename() == "" {
			return d.errorf("parameters[model_type]", "unknown model_type %s; use xgboost, xgboost_json, xgboost_ubj, lightgbm or treelite_checkpoint", infer.Quote(modelType))
		}
	}
	return nil
}

// resembles reports whether name is a slip for a framework's backend or platform.
func resembles(name string, f framework) bool {
	return spelling.Nearest(name, []string{f.backend, f.platform, filepath.Ext(f.file)[1:]}) != ""
}

func (d *Draft) unknownPlatform() error {
	platform := d.cfg.GetPlatform()
	var known []string
	for _, f := range frameworks {
		if f.platform != "" {
			known = append(known, f.platform)
		}
	}
	if meant := spelling.Nearest(platform, known); meant != "" {
		return d.fixf("platform", fmt.Sprintf("platform: %q", meant), "unknown platform %s", infer.Quote(platform))
	}
	if i := slices.IndexFunc(frameworks, func(f framework) bool { return resembles(platform, f) }); i >= 0 {
		return d.fixf("platform", fmt.Sprintf("backend: %q", frameworks[i].backend), "unknown platform %s", infer.Quote(platform))
	}
	return d.errorf("platform", "unknown platform %s; set backend, or use one of %s", infer.Quote(platform), strings.Join(known, ", "))
}
