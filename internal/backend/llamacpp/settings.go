package llamacpp

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"neso/internal/backend"
	"neso/internal/backend/kit"
	"neso/internal/backend/llamacpp/generator"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/native/llama"
	"neso/internal/snapshot"
	"neso/internal/spelling"
)

// settings are what a model's parameters ask for, over the server's defaults.
type settings struct {
	generator generator.Options
	// maxRequests bounds the requests that run and wait together.
	maxRequests int
	// quantization is one of llama.QuantizeKinds in capitals, or empty for none.
	quantization string
	// copyLimit is the size above which a GGUF is not copied into the store.
	copyLimit int64
	split     split
}

const (
	defaultMaxRequests = 1024
	defaultCopyLimit   = 2 << 30
	// copyLimitKey is the server's to set and no model's, as the disk is.
	copyLimitKey = "snapshot_copy_limit"
)

// A setter's error says what it expected.
type setter func(s *settings, value string) error

// parameters are the keys that a model's parameters and --backend-config may set.
var parameters = map[string]setter{
	"context_length":  count(math.MaxInt32, func(s *settings) *int { return &s.generator.ContextLength }),
	"max_sequences":   count(128, func(s *settings) *int { return &s.generator.MaxSequences }),
	"max_requests":    count(math.MaxInt32, func(s *settings) *int { return &s.maxRequests }),
	"kv_cache_tokens": count(math.MaxInt32, func(s *settings) *int { return &s.generator.CacheTokens }),
	"prefill_chunk":   count(8192, func(s *settings) *int { return &s.generator.PrefillChunk }),
	"threads":         count(math.MaxUint16, func(s *settings) *int { return &s.generator.Threads }),
	"gpu_layers":      count(math.MaxUint16, func(s *settings) *int { return &s.split.layers }),
	"tensor_split":    setShares,
	"split_mode": func(s *settings, value string) (err error) {
		s.split.mode, err = choose(value, []string{"layer", "tensor", "none"})
		return err
	},
	"kv_cache_type": func(s *settings, value string) (err error) {
		s.generator.CacheType, err = choose(value, llama.CacheTypes())
		return err
	},
	"pooling": func(s *settings, value string) (err error) {
		s.generator.Pooling, err = choose(value, []string{"mean", "last", "cls"})
		return err
	},
	"repack": func(s *settings, value string) error {
		times := map[string]generator.Repack{"later": generator.RepackLater, "first": generator.RepackFirst, "never": generator.RepackNever}
		chosen, err := choose(value, slices.Sorted(maps.Keys(times)))
		s.generator.Repack = times[chosen]
		return err
	},
	"quantization": func(s *settings, value string) error {
		chosen, err := choose(value, append([]string{"none"}, llama.QuantizeKinds()...))
		s.quantization = strings.ToUpper(strings.TrimPrefix(chosen, "none"))
		return err
	},
}

func count(most int, field func(*settings) *int) setter {
	return func(s *settings, value string) error {
		n, err := strconv.Atoi(value)
		if err != nil || n < 0 || n > most {
			return fmt.Errorf("expected a whole number up to %d, or 0 for the default", most)
		}
		*field(s) = n
		return nil
	}
}

func choose(value string, choices []string) (string, error) {
	if i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, value) }); i >= 0 {
		return choices[i], nil
	}
	return "", errors.New("expected one of " + strings.Join(choices, ", "))
}

func setCopyLimit(s *settings, value string) (err error) {
	if s.copyLimit = 0; value != "0" {
		s.copyLimit, err = snapshot.ParseSize(value)
	}
	return err
}

// readSettings gives no warnings, as it runs several times for one load.
func (b *Backend) readSettings(spec backend.Spec) (*settings, error) {
	s := &settings{copyLimit: defaultCopyLimit}
	for _, key := range slices.Sorted(maps.Keys(b.opts.Settings)) {
		set, value := parameters[key], b.opts.Settings[key]
		if key == copyLimitKey {
			set = setCopyLimit
		}
		if set == nil {
			continue
		}
		if err := set(s, strings.TrimSpace(value)); err != nil {
			return nil, infer.Invalidf("--backend-config=%s,%s is %s: %w", Name, key, infer.Quote(value), err)
		}
	}
	own := spec.Config.GetParameters()
	for _, key := range slices.Sorted(maps.Keys(own)) {
		if set, value := parameters[key], own[key].GetStringValue(); set != nil {
			if err := set(s, strings.TrimSpace(value)); err != nil {
				return nil, kit.BadParameter(key, value, err)
			}
		}
	}
	s.maxRequests = cmp.Or(s.maxRequests, defaultMaxRequests)
	s.generator.Threads = cmp.Or(s.generator.Threads, b.opts.Budget.Threads())
	return s, nil
}

// synonyms are vLLM's and llama.cpp's names, which spelling does not lead from.
var synonyms = map[string]string{
	"max_model_len": "context_length", "n_ctx": "context_length", "num_ctx": "context_length", "ctx_size": "context_length",
	"max_num_seqs": "max_sequences", "n_parallel": "max_sequences", "parallel": "max_sequences",
	"max_num_batched_tokens": "prefill_chunk", "n_batch": "prefill_chunk", "n_ubatch": "prefill_chunk",
	"kv_cache_dtype": "kv_cache_type", "cache_type_k": "kv_cache_type", "quantize": "quantization",
	"n_gpu_layers": "gpu_layers", "num_gpu": "gpu_layers", "tensor_parallel_size": "split_mode",
}

func adviceOn(key string, known []string) string {
	if meant := cmp.Or(synonyms[key], spelling.Nearest(key, known)); meant != "" {
		return "did you mean " + meant + "?"
	}
	return "the known ones are " + strings.Join(known, ", ")
}

// whyIdle is empty for a --backend-config key that is honoured.
func whyIdle(key string) string {
	known := append(slices.Sorted(maps.Keys(parameters)), copyLimitKey)
	if slices.Contains(known, key) {
		return ""
	}
	return "the llamacpp backend does not know it; " + adviceOn(key, known)
}

// warnOfIdleSettings names what a configuration asks for in vain.
func warnOfIdleSettings(spec backend.Spec, onCards bool) {
	for _, key := range slices.Sorted(maps.Keys(spec.Config.GetParameters())) {
		reason := ""
		switch {
		case key == copyLimitKey:
			reason = "it is the server's; set it with --backend-config=" + Name + "," + key + "=SIZE"
		case key == "quantization" && !isCheckpoint(spec):
			reason = "a GGUF is served as it is, and only a checkpoint is quantized"
		case key == "repack" && onCards:
			reason = "weights are repacked only for the CPU"
		case slices.Contains(splitKeys, key) && !onCards:
			reason = "the model runs on the CPU; give it an instance_group of KIND_GPU"
		case parameters[key] == nil && !strings.HasPrefix(key, config.OwnPrefix):
			reason = "the llamacpp backend does not know it; " + adviceOn(key, slices.Sorted(maps.Keys(parameters)))
		}
		if reason != "" {
			kit.WarnIdle(spec.Log, key, reason)
		}
	}
	if kit.TunesGraph(spec.Config) {
		spec.Log.Warn("optimization.graph, optimization.execution_accelerators and model_operations have no effect: the model runs on llama.cpp's own kernels")
	}
}
