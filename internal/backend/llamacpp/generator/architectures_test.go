package generator

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"neso/internal/backend/llamacpp/gguf"
)

// writeModel makes a random model of one layer and 64 features, whose tokens are ASCII codes.
func writeModel(t *testing.T, architecture string, settings map[string]uint32, shapes map[string][]int64) []string {
	var tokens []string
	for code := range rune(128) {
		tokens = append(tokens, string(code))
	}
	metadata := gguf.Metadata{
		gguf.KeyArchitecture: architecture, gguf.KeyTokens: tokens, "tokenizer.ggml.model": "llama",
		architecture + ".attention.layer_norm_rms_epsilon": float32(1e-5),
	}
	settings["context_length"], settings["block_count"], settings["embedding_length"] = 1024, 1, 64
	for key, value := range settings {
		metadata[architecture+"."+key] = value
	}
	shapes["token_embd.weight"], shapes["output.weight"], shapes["output_norm.weight"] = []int64{64, 128}, []int64{64, 128}, []int64{64}

	var tensors []gguf.Source
	for name, shape := range shapes {
		random := rand.New(rand.NewPCG(uint64(len(name)), uint64(name[len(name)/2])))
		values := make([]float32, shape[0]*append(shape, 1)[1])
		for i := range values {
			switch {
			case strings.HasSuffix(name, "ssm_a"):
				values[i] = -random.Float32() / 10
			case len(shape) == 1:
				values[i] = 1
			case name == "output.weight" && (i/64 < 'A' || i/64 > 'z'): // never said
			default:
				values[i] = float32(random.NormFloat64() / math.Sqrt(float64(shape[0])))
			}
		}
		tensors = append(tensors, gguf.Source{
			Tensor: gguf.Tensor{Name: name, Shape: shape, Type: gguf.F32},
			Data:   func(w io.Writer) error { return binary.Write(w, binary.LittleEndian, values) },
		})
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "model.gguf"))
	if err == nil {
		err = errors.Join(gguf.Write(file, metadata, tensors), file.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
	return []string{file.Name()}
}

// Neither of these can go back to any earlier token, as a plain KV cache can.
func TestSlidingWindowsAndRecurrentStates(t *testing.T) {
	for name, paths := range map[string][]string{
		"window": writeModel(t, "gemma3",
			map[string]uint32{"feed_forward_length": 64, "attention.head_count": 2, "attention.sliding_window": 24},
			map[string][]int64{
				"blk.0.attn_norm.weight": {64}, "blk.0.post_attention_norm.weight": {64}, "blk.0.ffn_norm.weight": {64}, "blk.0.post_ffw_norm.weight": {64},
				"blk.0.attn_q.weight": {64, 64}, "blk.0.attn_k.weight": {64, 64}, "blk.0.attn_v.weight": {64, 64}, "blk.0.attn_output.weight": {64, 64},
				"blk.0.attn_q_norm.weight": {32}, "blk.0.attn_k_norm.weight": {32},
				"blk.0.ffn_gate.weight": {64, 64}, "blk.0.ffn_up.weight": {64, 64}, "blk.0.ffn_down.weight": {64, 64},
			}),
		"recurrent": writeModel(t, "mamba",
			map[string]uint32{"ssm.conv_kernel": 4, "ssm.inner_size": 128, "ssm.state_size": 16, "ssm.time_step_rank": 8},
			map[string][]int64{
				"blk.0.attn_norm.weight": {64}, "blk.0.ssm_in.weight": {64, 256}, "blk.0.ssm_conv1d.weight": {4, 128}, "blk.0.ssm_conv1d.bias": {128},
				"blk.0.ssm_x.weight": {128, 40}, "blk.0.ssm_dt.weight": {8, 128}, "blk.0.ssm_dt.bias": {128},
				"blk.0.ssm_a": {16, 128}, "blk.0.ssm_d": {128}, "blk.0.ssm_out.weight": {128, 64},
			}),
	} {
		t.Run(name, func(t *testing.T) {
			g := openFiles(t, Options{Paths: paths, MaxSequences: 6, CacheTokens: 600, PrefillChunk: 16})
			prompts := make([][]int32, 8)
			for i := range prompts {
				prompts[i] = bytesOf(strings.Repeat("shared"+strconv.Itoa(i%2), 6) + strings.Repeat(strconv.Itoa(i), 4*i))
			}
			// In later turns some conversations go on, and some are asked again.
			for range 3 {
				answers := make([]outcome, len(prompts))
				var clients sync.WaitGroup
				for i := range prompts {
					request := greedy(prompts[i], 30)
					request.Sampling.N = 1 + i%2
					clients.Go(func() { answers[i] = collect(t.Context(), g.Generate, request) })
				}
				clients.Wait()
				for i, answer := range answers {
					text := answer.texts[len(answer.texts)-1]
					if answer.err != nil || len(text) != 30 {
						t.Fatalf("request %d: %+v", i, answer)
					}
					if checkGreedy(t, g, prompts[i], text, 0.01); i < 5 {
						prompts[i] = slices.Concat(prompts[i], bytesOf(text+"more"))
					}
				}
			}
			first := collect(t.Context(), g.Generate, greedy(prompts[0], 30))
			longer := slices.Concat(prompts[0], bytesOf(first.texts[0]+"more"))
			next := collect(t.Context(), g.Generate, greedy(longer, 30))
			if checkGreedy(t, g, longer, next.texts[0], 0.01); next.err != nil || next.cached != len(prompts[0])+29 {
				t.Errorf("a lone conversation: %+v", next)
			}
		})
	}
}
