package config

import (
	"cmp"
	"fmt"
	"path/filepath"

	"neso/internal/infer"
	"neso/internal/repository"
)

// Resolve settles the name, backend, platform, model file and version policy,
// and refuses a model that Neso could only serve wrongly.
func (d *Draft) Resolve(modelName string, opts Options) error {
	if d.isAbsent && !opts.AutoComplete {
		return d.errorf("", "there is no %s, and auto-complete is off; write one, or drop --disable-auto-complete-config", repository.ConfigFile)
	}
	if name := d.cfg.GetName(); name != "" && name != modelName {
		return d.fixf("name", fmt.Sprintf("name: %q", modelName), "the name %s differs from the model's folder, %s", infer.Quote(name), infer.Quote(modelName))
	}
	d.cfg.Name = modelName
	if err := d.refuseUnsupported(); err != nil {
		return err
	}
	if _, err := d.checksums(); err != nil {
		return err
	}
	if err := d.resolveVersionPolicy(); err != nil {
		return err
	}
	if err := d.checkOwnSettings(); err != nil {
		return err
	}
	if file := d.cfg.GetDefaultModelFilename(); file != "" {
		// A version may share a file that lies in the model's folder.
		if filepath.IsAbs(file) || checkLocal(filepath.Join("1", file)) != nil {
			return d.errorf("default_model_filename", "default_model_filename %w", checkLocal(file))
		}
	}
	if d.cfg.GetEnsembleScheduling() != nil {
		return d.resolveEnsemble()
	}
	if err := d.resolveBackend(opts); err != nil {
		return err
	}
	if err := cmp.Or(d.checkTensorRT(opts), d.checkTensorRTLLM(opts), d.checkCards(opts)); err != nil {
		return err
	}
	return d.checkRuntime(opts)
}
