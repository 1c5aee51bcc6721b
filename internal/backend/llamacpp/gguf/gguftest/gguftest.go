// Package gguftest writes a tiny LLaMA with random weights, which llama.cpp runs.
package gguftest

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"neso/internal/backend/llamacpp/gguf"
)

// The vocabulary. Below 256 a token is that byte, so a text of n bytes is n tokens, after BOS.
const (
	BOS       = 256 + iota // <s>
	EOS                    // </s>
	TurnStart              // <|im_start|>
	TurnEnd                // <|im_end|>, which also ends a generation
	twoNULs                // the one merge, which llama.cpp insists on
	VocabSize
)

// ChatTemplate is the model's.
const ChatTemplate = `{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}` +
	`{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}`

// Options describe a model. The zero value is one of 0.5 MB.
type Options struct {
	// Seed picks the weights.
	Seed uint64
	// ContextLength is 512 by default, Layers 2 and Width 64. K-quantizations need a Width of 256.
	ContextLength, Layers, Width int
	// Parts above 1 splits the file.
	Parts int
	// AnyToken lets the model say any token. Otherwise it all but always says printable ASCII,
	// a byte a token, and so never stops by itself.
	AnyToken bool
	// Metadata overrides the model's. A nil value removes its key.
	Metadata gguf.Metadata
}

const heads, kvHeads = 2, 1

// Write puts model.gguf, or its parts, in dir, which it creates. It returns their paths.
func Write(t testing.TB, dir string, o Options) []string {
	t.Helper()
	o.ContextLength, o.Layers, o.Width = cmp.Or(o.ContextLength, 512), cmp.Or(o.Layers, 2), cmp.Or(o.Width, 64)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	metadata, tensors := o.metadata(), o.tensors()
	paths := []string{filepath.Join(dir, "model.gguf")}
	if o.Parts > 1 {
		paths = gguf.Parts(filepath.Join(dir, fmt.Sprintf("model-00001-of-%05d.gguf", o.Parts)))
	}
	for i, path := range paths {
		if len(paths) > 1 {
			metadata["split.no"], metadata["split.count"] = uint16(i), uint16(len(paths))
			metadata["split.tensors.count"] = int32(len(tensors))
		}
		file, err := os.Create(path)
		if err != nil {
			t.Fatal(err)
		}
		share := tensors[i*len(tensors)/len(paths) : (i+1)*len(tensors)/len(paths)]
		if err := cmp.Or(gguf.Write(file, metadata, share), file.Close()); err != nil {
			t.Fatal(err)
		}
		clear(metadata)
	}
	return paths
}

func (o Options) metadata() gguf.Metadata {
	const normal, control = 1, 3
	tokens := byteTokens()
	nul := tokens[0]
	metadata := gguf.Metadata{
		gguf.KeyArchitecture:                     "llama",
		"llama.context_length":                   uint32(o.ContextLength),
		"llama.block_count":                      uint32(o.Layers),
		"llama.embedding_length":                 uint32(o.Width),
		"llama.feed_forward_length":              uint32(2 * o.Width),
		"llama.attention.head_count":             uint32(heads),
		"llama.attention.head_count_kv":          uint32(kvHeads),
		"llama.attention.layer_norm_rms_epsilon": float32(1e-5),
		"tokenizer.ggml.model":                   "gpt2",
		"tokenizer.ggml.pre":                     "smollm",
		"tokenizer.ggml.merges":                  []string{nul + " " + nul},
		"tokenizer.ggml.token_type":              append(slices.Repeat([]int32{normal}, 256), control, control, control, control, normal),
		"tokenizer.ggml.add_bos_token":           true,
		gguf.KeyTokens:                           append(tokens, "<s>", "</s>", "<|im_start|>", "<|im_end|>", nul+nul),
		gguf.KeyBOS:                              uint32(BOS),
		gguf.KeyEOS:                              uint32(EOS),
		gguf.KeyChatTemplate:                     ChatTemplate,
	}
	maps.Copy(metadata, o.Metadata)
	maps.DeleteFunc(metadata, func(_ string, value any) bool { return value == nil })
	return metadata
}

// byteTokens spells each byte as byte-level BPE does: a visible one as itself, and the others
// as the characters from U+0100 on.
func byteTokens() []string {
	tokens, spare := make([]string, 256), rune(256)
	for b := range rune(256) {
		if tokens[b] = string(b); b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad {
			tokens[b] = string(spare)
			spare++
		}
	}
	return tokens
}

func (o Options) tensors() []gguf.Source {
	random := rand.New(rand.NewPCG(o.Seed, 1))
	var tensors []gguf.Source
	add := func(name string, values []float32, shape ...int64) {
		tensors = append(tensors, gguf.Source{
			Tensor: gguf.Tensor{Name: name + ".weight", Shape: shape, Type: gguf.F32},
			Data:   func(w io.Writer) error { return binary.Write(w, binary.LittleEndian, values) },
		})
	}
	norm := func(name string) { add(name, slices.Repeat([]float32{1}, o.Width), int64(o.Width)) }
	matrix := func(name string, in, out int, gain float64) []float32 {
		values := make([]float32, in*out)
		for i := range values {
			values[i] = float32(random.NormFloat64() * gain / math.Sqrt(float64(in)))
		}
		add(name, values, int64(in), int64(out))
		return values
	}

	w := o.Width
	embeddings := matrix("token_embd", w, VocabSize, math.Sqrt(float64(w)))
	for layer := range o.Layers {
		block := fmt.Sprintf("blk.%d.", layer)
		norm(block + "attn_norm")
		// Sharp attention makes an answer depend on the whole prompt, so a mix-up in a cache shows.
		matrix(block+"attn_q", w, w, 2)
		matrix(block+"attn_k", w, w*kvHeads/heads, 1)
		matrix(block+"attn_v", w, w*kvHeads/heads, 1)
		clear(matrix(block+"attn_output", w, w, 2)[:w])
		norm(block + "ffn_norm")
		matrix(block+"ffn_gate", w, 2*w, 1)
		matrix(block+"ffn_up", w, 2*w, 1)
		clear(matrix(block+"ffn_down", 2*w, w, 1)[:2*w])
	}
	norm("output_norm")
	output := matrix("output", w, VocabSize, 3)

	// No layer writes to the first feature, so it can carry a constant: a bias for each token.
	for token := range VocabSize {
		embeddings[token*w], output[token*w] = 2, 0
		if !o.AnyToken && (token < ' ' || token > '~') {
			output[token*w] = -40
		}
	}
	return tensors
}
