package config

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"

	"neso/internal/infer"
	"neso/internal/repository"
)

const maxSourceSize = 64 << 20

// checkRuntime keeps a library or a Python-based backend's file within the folders that are searched.
func (d *Draft) checkRuntime(opts Options) error {
	runtime, backend := d.cfg.GetRuntime(), d.cfg.GetBackend()
	switch {
	case !NamesPython(d.cfg):
		return d.checkLibrary(opts)
	case backend == "onnxruntime" || backend == llamaCPP.backend:
		return d.errorf("runtime", "runtime %s does not go with backend '%s', which is built in; remove the line, or give a Python-based backend a name of its own",
			infer.Quote(runtime), backend)
	case filepath.Base(runtime) != runtime:
		return d.fixf("runtime", fmt.Sprintf("runtime: %q", filepath.Base(runtime)), "runtime %s is a path, where a file's name is expected", infer.Quote(runtime))
	}
	return nil
}

// hasTorchModule reports whether the model is in the form that Triton's Python runtime for
// PyTorch takes: a class in model.py, for which model.pt holds only the weights.
func (d *Draft) hasTorchModule() bool {
	const file = "model.py"
	versions, _, _ := repository.Versions(d.dir) // an error is reported when they are loaded
	return d.cfg.GetRuntime() == file && slices.ContainsFunc(versions, func(v int64) bool {
		source, err := repository.ReadFile(filepath.Join(d.versionDir(v), file), maxSourceSize)
		return err == nil && !bytes.Contains(source, []byte("TritonPythonModel")) // which makes it a Python-based backend
	})
}

// amend returns the draft as a model's own code has completed it. Like Triton, it
// takes only what the functions of auto_complete_config can set, and from a library
// sequence_batching too. Those append, so the fields that were written keep their lines.
func (d *Draft) amend(amended string, opts Options) (*Draft, error) {
	if amended == "" {
		if d.isAbsent && d.cfg.GetBackend() == "python" {
			return nil, d.errorf("", "there is no %s; write one that declares the inputs and outputs, or define auto_complete_config in %s",
				repository.ConfigFile, d.cfg.GetDefaultModelFilename())
		}
		return d, nil
	}
	author, isLibrary := "auto_complete_config", d.isLibrary(opts)
	if isLibrary {
		author = "the backend"
	}
	own, err := parseJSON(newDraft(d.dir, "what "+author+" returned"), amended)
	if err != nil {
		return nil, err
	}
	merged := *d
	cfg := proto.CloneOf(d.cfg)
	merged.cfg = cfg
	cfg.MaxBatchSize, cfg.Input, cfg.Output = own.cfg.GetMaxBatchSize(), own.cfg.GetInput(), own.cfg.GetOutput()
	cfg.ModelTransactionPolicy = own.cfg.GetModelTransactionPolicy()
	if cfg.GetSchedulingChoice() == nil && (own.cfg.GetDynamicBatching() != nil || isLibrary && own.cfg.GetSequenceBatching() != nil) {
		cfg.SchedulingChoice = own.cfg.GetSchedulingChoice()
	}
	if !proto.Equal(cfg, d.cfg) && d.text == "" {
		merged.name += ", as " + author + " left it"
	}
	return &merged, merged.refuseUnsupported()
}

// bringsBackend reports whether the user's own backend runs the model, whatever its name.
func (d *Draft) bringsBackend(opts Options) bool {
	return opts.IsPythonBased != nil && opts.IsPythonBased(d.cfg, d.dir) || d.isLibrary(opts)
}
