package convert

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"neso/internal/backend/llamacpp/gguf"
)

const (
	configFile           = "config.json"
	generationConfigFile = "generation_config.json"
	weightsFile          = "model.safetensors"
	indexFile            = "model.safetensors.index.json"
	tokenizerFile        = "tokenizer.json"
	tokenizerConfigFile  = "tokenizer_config.json"
	sentencePieceFile    = "tokenizer.model"
	addedTokensFile      = "added_tokens.json"
)

// SideFiles are the names, other than the weights', that a conversion reads if they are there.
var SideFiles = []string{
	configFile, generationConfigFile, indexFile, tokenizerFile, tokenizerConfigFile, sentencePieceFile, addedTokensFile,
	"chat_template.jinja", "additional_chat_templates/tool_use.jinja",
}

// A Checkpoint is a folder with a config.json and safetensors weights.
type Checkpoint struct {
	// Files are the paths of all that a conversion reads.
	Files []string
	// Size is the bytes in the weights' files, which is about what a conversion writes.
	Size int64

	config *modelConfig
	shards []string
}

// ErrNoCheckpoint means that a folder holds neither a config.json nor weights.
var ErrNoCheckpoint = errors.New("no Hugging Face checkpoint")

// Find checks that dir holds a checkpoint of a kind that converts. It reads neither the weights
// nor the vocabulary, so it is quick, and Convert may yet find a fault.
func Find(dir string) (*Checkpoint, error) {
	if !exists(dir, configFile) {
		return nil, whyNoConfig(dir)
	}
	data, err := readFile(dir, configFile)
	if err != nil {
		return nil, err
	}
	config, err := parseConfig(data)
	if err != nil {
		return nil, err
	}
	shards, err := listShards(dir)
	if err != nil {
		return nil, err
	}
	checkpoint := &Checkpoint{config: config, shards: shards}
	for _, name := range shards {
		info, err := os.Stat(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%q is missing; download all %d files that %s names", name, len(shards), indexFile)
		} else if err != nil {
			return nil, err
		}
		checkpoint.Size += info.Size()
	}
	if !exists(dir, tokenizerFile) && !exists(dir, sentencePieceFile) {
		return nil, fmt.Errorf("the checkpoint has neither %s nor %s; download one, or write it with AutoTokenizer's save_pretrained",
			tokenizerFile, sentencePieceFile)
	}
	for _, name := range slices.Concat(shards, SideFiles) {
		if exists(dir, name) {
			checkpoint.Files = append(checkpoint.Files, filepath.Join(dir, name))
		}
	}
	return checkpoint, nil
}

// CheckConfig returns the error that Convert would for any checkpoint with this config.json.
func CheckConfig(configJSON []byte) error {
	config, err := parseConfig(configJSON)
	if err != nil {
		return err
	}
	return (&conversion{config: config, metadata: gguf.Metadata{}}).addSettings()
}

func whyNoConfig(dir string) error {
	switch {
	case exists(dir, "adapter_config.json"):
		return errors.New("the folder holds a LoRA adapter; merge it into its base model with peft's merge_and_unload, and save that")
	case firstWithSuffix(dir, ".safetensors") != "":
		return fmt.Errorf("the weights have no %s beside them; copy the whole checkpoint, with its tokenizer", configFile)
	}
	return ErrNoCheckpoint
}

func listShards(dir string) ([]string, error) {
	if exists(dir, weightsFile) {
		return []string{weightsFile}, nil
	}
	if !exists(dir, indexFile) {
		return nil, whyNoWeights(dir)
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	if err := readJSON(dir, indexFile, &index); err != nil {
		return nil, err
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	if len(shards) == 0 {
		return nil, fmt.Errorf("%s has no weight_map; download it again", indexFile)
	}
	for _, name := range shards {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("%s names %.200q, which is outside the checkpoint's folder; keep the shards beside it", indexFile, name)
		}
	}
	return shards, nil
}

func whyNoWeights(dir string) error {
	if name := firstWithSuffix(dir, ".safetensors"); name != "" {
		return fmt.Errorf("the checkpoint has %q, but neither %s nor %s; download the files that transformers loads", name, weightsFile, indexFile)
	}
	if name := firstWithSuffix(dir, ".bin", ".pth", ".pt"); name != "" {
		return fmt.Errorf("the checkpoint has %q, a pickle that only torch reads, and no %s; load it with transformers and call save_pretrained", name, weightsFile)
	}
	return fmt.Errorf("the checkpoint has no weights; download %s, or %s and its shards", weightsFile, indexFile)
}

func firstWithSuffix(dir string, suffixes ...string) string {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(entry.Name(), suffix) }) {
			return entry.Name()
		}
	}
	return ""
}
