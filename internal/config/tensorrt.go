package config

import (
	"maps"
	"path/filepath"
	"slices"

	"neso/internal/infer"
	"neso/internal/pb"
)

const tensorRTBackend = "tensorrt"

// ChoosesFileByCard reports whether a model may lack its default file, as it has one for each kind of card.
func ChoosesFileByCard(cfg *pb.ModelConfig) bool {
	return cfg.GetBackend() == tensorRTBackend && len(cfg.GetCcModelFilenames()) > 0
}

// checkTensorRT refuses a plan that could have no card, before gigabytes are installed for it.
func (d *Draft) checkTensorRT(opts Options) error {
	if d.cfg.GetBackend() != tensorRTBackend || d.bringsBackend(opts) {
		return nil
	}
	if err := d.checkFilesByCard(); err != nil {
		return err
	}
	for i, group := range d.cfg.GetInstanceGroup() {
		if kind := group.GetKind(); kind == pb.ModelInstanceGroup_KIND_CPU || kind == pb.ModelInstanceGroup_KIND_MODEL {
			return d.fixf(index("instance_group", i)+".kind", "kind: KIND_GPU",
				"instance group %s has kind %v, but each instance of a TensorRT plan runs on one GPU", infer.Quote(groupName(d.cfg, i)), kind)
		}
	}
	if _, err := opts.devices(); err != nil {
		return d.errorf("", "a TensorRT plan runs only on an NVIDIA GPU, and none is available: %v; to run on the CPU, serve the ONNX model that the plan was built from", err)
	}
	return nil
}

func (d *Draft) checkFilesByCard() error {
	files := d.cfg.GetCcModelFilenames()
	for _, capability := range slices.Sorted(maps.Keys(files)) {
		if file := files[capability]; filepath.IsAbs(file) || checkLocal(filepath.Join("1", file)) != nil {
			return d.errorf("cc_model_filenames", "the file for compute capability %s: %w", infer.Quote(capability), checkLocal(file))
		}
	}
	return nil
}
