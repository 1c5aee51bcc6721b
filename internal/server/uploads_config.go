package server

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"neso/internal/backend/builtin"
	"neso/internal/backend/python/environment"
	"neso/internal/config"
	"neso/internal/pb"
	"neso/internal/runtimes"
)

// What a config can do to the machine: choose code, reach the disk, or set off an install.

const choosesLibrary = "a config that chooses a backend library, or its parameters, can run code"

// changesLibrary counts every parameter, as only the library knows which of them are paths. own may be nil.
func changesLibrary(asked, own *pb.ModelConfig) bool {
	same := func(a, b *pb.ModelParameter) bool { return a.GetStringValue() == b.GetStringValue() }
	return asked.GetBackend() != own.GetBackend() || config.LibraryName(asked) != config.LibraryName(own) ||
		!maps.EqualFunc(asked.GetParameters(), own.GetParameters(), same)
}

// diskSettings returns, by name, the settings by which cfg chooses code to run or a
// place on the disk. cfg may be nil.
func diskSettings(cfg *pb.ModelConfig) map[string]string {
	settings := map[string]string{}
	add := func(name string, values ...string) {
		for _, value := range values {
			if value != "" {
				settings[name] += value + "\x00"
			}
		}
	}
	add("model_operations", cfg.GetModelOperations().GetOpLibraryFilename()...)
	keys := []string{"TORCH_COMPILE_OPTIONAL_PARAMETERS"} // which can name a compiler
	for _, definition := range builtin.Backends {
		keys = append(keys, definition.CodeParameters...)
	}
	for _, key := range keys {
		add(key, cfg.GetParameters()[key].GetStringValue())
	}
	packed := cfg.GetParameters()[environment.Parameter].GetStringValue()
	if rest, ok := strings.CutPrefix(packed, "$$TRITON_MODEL_DIRECTORY/"); !ok || !filepath.IsLocal(rest) || strings.Contains(rest, "..") {
		add(environment.Parameter, packed)
	}
	for _, accelerator := range cfg.GetOptimization().GetExecutionAccelerators().GetGpuExecutionAccelerator() {
		for key, value := range accelerator.GetParameters() {
			// TensorRT's plugins, caches, calibration tables and dumps.
			if slices.ContainsFunc([]string{"_path", "_prefix", "_table_name", "_dump_"}, func(part string) bool { return strings.Contains(key, part) }) {
				add(key, value)
			}
		}
	}
	return settings
}

// A runtimeNeed is what decides which runtime a model installs.
type runtimeNeed struct {
	backend string
	gpu     bool
}

func needOf(cfg *pb.ModelConfig) runtimeNeed {
	return runtimeNeed{cfg.GetBackend(), config.GPUWishOf(cfg) == config.GPURequired}
}

func (s noUploads) wouldInstall(ctx context.Context, need runtimeNeed) bool {
	if s.runtimes.Offline {
		return false
	}
	if definition := builtin.Find(need.backend); definition != nil {
		return definition.LacksRuntime(s.runtimes, need.gpu)
	}
	framework := runtimes.FindFramework(need.backend)
	if framework == nil {
		return false // what Python installs is in the folder's requirements
	}
	asItIs := s.runtimes
	asItIs.Offline = true
	_, err := asItIs.FrameworkPython(ctx, framework, need.gpu)
	return errors.Is(err, runtimes.ErrOffline)
}
