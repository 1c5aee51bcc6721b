package config

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"neso/internal/lazy"
	"neso/internal/repository"
)

// The backends whose model file holds an engine's arguments, and those files.
const (
	vLLMBackend, vLLMFile               = "vllm", "model.json"
	tensorRTLLMBackend, tensorRTLLMFile = "tensorrtllm", "model.yaml"
)

// maxArgumentsSize keeps a large model.json of another framework from being read.
const maxArgumentsSize = 1 << 20

var (
	jsonModelKey = lazy.Regexp(`^\s*\{\s*"model"\s*:\s*"`)
	yamlModelKey = lazy.Regexp(`(?m)^["']?model["']? *: *[^\s#{\[]`)
)

// recognizeEngine comes after every other way to tell a backend. Other frameworks use the
// same names, and a wrong guess would install gigabytes, so the file has to name a model.
func (d *Draft) recognizeEngine(versions []int64) bool {
	for _, version := range slices.Backward(versions) {
		if namesModelInJSON(d.readArguments(version, vLLMFile)) {
			d.cfg.Backend, d.cfg.DefaultModelFilename = vLLMBackend, vLLMFile
			return true
		}
		if yamlModelKey().Match(d.readArguments(version, tensorRTLLMFile)) {
			d.cfg.Backend, d.cfg.DefaultModelFilename = tensorRTLLMBackend, tensorRTLLMFile
			return true
		}
	}
	return false
}

// namesModelInJSON judges a malformed file by its start, so that its backend can say what is wrong.
func namesModelInJSON(data []byte) bool {
	var arguments map[string]any
	if json.Unmarshal(data, &arguments) != nil {
		return jsonModelKey().Match(data)
	}
	_, ok := arguments["model"].(string)
	return ok
}

func (d *Draft) readArguments(version int64, file string) []byte {
	path := filepath.Join(d.versionDir(version), file)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxArgumentsSize {
		return nil
	}
	data, _ := os.ReadFile(path) // a file that cannot be read holds nothing to recognize
	return []byte(strings.TrimPrefix(string(data), "\uFEFF"))
}

// checkTensorRTLLM refuses the layout of Triton's C++ backend, which has the same name.
func (d *Draft) checkTensorRTLLM(opts Options) error {
	if d.cfg.GetBackend() != tensorRTLLMBackend || d.bringsBackend(opts) {
		return nil
	}
	versions, _, _ := repository.Versions(d.dir) // reported when they are listed for loading
	var names []string
	for _, version := range versions {
		names = append(names, d.filesOf(version)...)
	}
	_, hasPath := d.cfg.GetParameters()["gpt_model_path"]
	hasEngine := slices.ContainsFunc(names, func(name string) bool { return filepath.Ext(name) == ".engine" })
	if hasPath || hasEngine && !slices.Contains(names, tensorRTLLMFile) {
		return d.errorf("backend", "this is the layout of TensorRT-LLM's C++ backend, whose prebuilt engines the built-in one does not run; "+
			"load NVIDIA's library from --backend-directory with --backend-libraries=tensorrtllm, or put a %s with the line 'model: CHECKPOINT' in the version's folder, and keep only the backend's line in %s. "+
			"That model takes text, so it also replaces preprocessing, postprocessing and their ensemble", tensorRTLLMFile, repository.ConfigFile)
	}
	return nil
}
