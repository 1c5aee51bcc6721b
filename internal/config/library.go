package config

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/repository"
)

const (
	batchStrategyFile      = "batchstrategy.so"
	batchStrategyParameter = "TRITON_BATCH_STRATEGY_PATH"
)

// serverFields are those of the warned fields that Triton's server acts on. The rest are a library's to read.
var serverFields = []string{"instance_group.host_policy"}

// LibraryName is the file of a model's backend, if that is a library built for Triton.
func LibraryName(cfg *pb.ModelConfig) string { return cmp.Or(cfg.GetRuntime(), usualLibrary(cfg)) }

func usualLibrary(cfg *pb.ModelConfig) string { return "libtriton_" + cfg.GetBackend() + ".so" }

// NamesPython reports whether runtime asks for a Python-based backend.
func NamesPython(cfg *pb.ModelConfig) bool { return filepath.Ext(cfg.GetRuntime()) == ".py" }

// NamesOwnLibrary reports whether runtime asks for a library that no built-in backend stands for.
func NamesOwnLibrary(cfg *pb.ModelConfig) bool {
	return !NamesPython(cfg) && LibraryName(cfg) != usualLibrary(cfg)
}

func (d *Draft) isLibrary(opts Options) bool {
	return opts.IsLibrary != nil && opts.IsLibrary(d.cfg, d.dir)
}

func (d *Draft) checkLibrary(opts Options) error {
	if runtime := d.cfg.GetRuntime(); runtime != "" && !filepath.IsLocal(runtime) {
		return d.errorf("runtime", "backend library name %s escapes backend directory; give the name of a file in the version's folder, the model's, or the backend's in --backend-directory",
			infer.Quote(runtime))
	}
	if len(d.cfg.GetCcModelFilenames()) > 0 && d.isLibrary(opts) {
		return d.checkFilesByCard()
	}
	return nil
}

// warnOfBatchStrategy is for a library's model, which has no other way to learn of this.
func (c *completion) warnOfBatchStrategy(opts Options) {
	if c.cfg.GetDynamicBatching() == nil || !c.draft.isLibrary(opts) {
		return
	}
	const why = " has no effect: custom batching libraries are not loaded, so batches follow dynamic_batching alone"
	if c.cfg.GetParameters()[batchStrategyParameter] != nil {
		c.warnf("parameters["+batchStrategyParameter+"]", batchStrategyParameter+why)
	} else if slices.Contains(c.draft.allFiles(), batchStrategyFile) {
		c.warnf("dynamic_batching", batchStrategyFile+why)
	}
}

// backendOfStrayLibrary is only for advice: as on Triton, no code is run because of its file's name alone.
func (d *Draft) backendOfStrayLibrary() string {
	for _, name := range d.allFiles() {
		if rest, ok := strings.CutPrefix(name, "libtriton_"); ok && filepath.Ext(rest) == ".so" {
			return strings.TrimSuffix(rest, ".so")
		}
	}
	return ""
}

// allFiles lists the names in the model's folder and in its versions'.
func (d *Draft) allFiles() []string {
	names := namesIn(d.dir)
	versions, _, _ := repository.Versions(d.dir) // reported when they are listed for loading
	for _, version := range versions {
		names = append(names, d.filesOf(version)...)
	}
	return names
}
