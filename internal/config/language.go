package config

import (
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"neso/internal/pb"
	"neso/internal/repository"
)

// llamaCPP is recognized last, since a checkpoint often lies beside the model.py or
// model.onnx that is meant to be served. Its file is only the first that its backend
// looks for, so that one version can be a GGUF and the next a checkpoint.
var llamaCPP = framework{"llamacpp", "", repository.GGUFFile}

// holdsLanguageModel looks at the names in one folder.
func holdsLanguageModel(names []string) bool {
	has := func(suffix string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, suffix) && name[0] != '.' })
	}
	// An export under another name shows what was meant. Stray .py and .pt files do not.
	// Pickled weights will not load, but the error can then say so.
	return slices.Contains(names, repository.GGUFFile) || slices.ContainsFunc(names, repository.IsGGUFPart) ||
		slices.Contains(names, "config.json") && (has(".safetensors") || slices.Contains(names, "pytorch_model.bin")) && !has(".xml") && !has(".onnx")
}

// namesLanguageModel reports whether default_model_filename is a checkpoint's weights,
// or a folder with a language model.
func (d *Draft) namesLanguageModel(file string) bool {
	versions, _, _ := repository.Versions(d.dir)
	return filepath.Ext(file) == ".safetensors" || slices.ContainsFunc(versions, func(version int64) bool {
		return holdsLanguageModel(namesIn(filepath.Join(d.versionDir(version), file)))
	})
}

// fitSelfBatching returns the draft with what such a model needs, as Triton's vLLM
// backend completes it. It only appends, so the fields that were written keep their lines.
func (d *Draft) fitSelfBatching(desc Description, opts Options) (*Draft, error) {
	switch {
	case !desc.SelfBatching:
		return d, nil
	case d.cfg.GetMaxBatchSize() > 0:
		return nil, d.fixf("max_batch_size", "max_batch_size: 0", "max_batch_size is %d, but this model takes one prompt a request, and batches up to its parameter max_sequences by itself", d.cfg.GetMaxBatchSize())
	case d.cfg.GetSequenceBatching() != nil:
		return nil, d.errorf("sequence_batching", "sequence_batching does not go with a model that batches by itself; remove it, and send the whole conversation each time: a prefix that was seen before comes from the cache")
	case !opts.AutoComplete:
		return d, nil
	}
	fitted := *d
	cfg := proto.CloneOf(d.cfg)
	fitted.cfg = cfg
	for _, spec := range desc.Inputs {
		if !slices.ContainsFunc(cfg.GetInput(), func(in *pb.ModelInput) bool { return in.GetName() == spec.Name }) {
			cfg.Input = append(cfg.Input, &pb.ModelInput{Name: spec.Name, Optional: spec.Optional})
		}
	}
	for _, spec := range desc.Outputs {
		if !slices.ContainsFunc(cfg.GetOutput(), func(out *pb.ModelOutput) bool { return out.GetName() == spec.Name }) {
			cfg.Output = append(cfg.Output, &pb.ModelOutput{Name: spec.Name})
		}
	}
	amended := cfg.GetModelTransactionPolicy() != nil && !d.has("model_transaction_policy")
	if !d.has("model_transaction_policy.decoupled") && !amended {
		cfg.ModelTransactionPolicy = &pb.ModelTransactionPolicy{Decoupled: true}
	}
	return &fitted, nil
}
