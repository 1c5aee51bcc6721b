package convert_test

// e2e/test_llm_conversion.py compares tokens and logits with those of transformers.

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"neso/internal/backend/llamacpp/convert"
	"neso/internal/backend/llamacpp/gguf"
)

func TestFind(t *testing.T) {
	if _, err := convert.Find(t.TempDir()); !errors.Is(err, convert.ErrNoCheckpoint) {
		t.Errorf("an empty folder gives %v", err)
	}
	f := newFixture()
	f.files = object{
		"README.md": "x", "chat_template.jinja": "x", "model.safetensors": nil, "a.safetensors": "12", "b.safetensors": "345",
		"model.safetensors.index.json": object{"weight_map": object{"x": "b.safetensors", "y": "a.safetensors", "z": "b.safetensors"}},
	}
	checkpoint, err := convert.Find(f.save(t))
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, path := range checkpoint.Files {
		names = append(names, filepath.Base(path))
	}
	want := "a.safetensors b.safetensors config.json model.safetensors.index.json tokenizer.json tokenizer_config.json chat_template.jinja"
	if got := strings.Join(names, " "); got != want || checkpoint.Size != 5 {
		t.Errorf("got %d bytes in %s", checkpoint.Size, got)
	}
}

func TestCheckConfig(t *testing.T) {
	config := `{"model_type": "qwen2", "vocab_size": 9, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2`
	if err := convert.CheckConfig([]byte(config + "}")); err != nil {
		t.Error(err)
	}
	if err := convert.CheckConfig([]byte(config + `, "rope_scaling": {"type": "longrope"}}`)); err == nil {
		t.Error("longrope is accepted")
	}
}

func TestQueryRowsAreInterleavedForLlamaOnly(t *testing.T) {
	for family, order := range map[string][]int{"llama": {0, 2, 1, 3, 4, 6, 5, 7}, "qwen2": {0, 1, 2, 3, 4, 5, 6, 7}} {
		f := newFixture()
		f.become(family)
		rows := slices.Collect(slices.Chunk(counting(8, 8).data, 32))
		var want []byte
		for _, row := range order {
			want = append(want, rows[row]...)
		}
		if got := dataOf(t, f.mustConvert(t), "blk.0.attn_q.weight"); !bytes.Equal(got, want) {
			t.Errorf("%s: the rows are not in the order %v", family, order)
		}
	}
}

func TestMatricesKeepTheirTypeAndVectorsWiden(t *testing.T) {
	for dtype, minusTwoAndAHalf := range map[string][]byte{"F16": {0x00, 0xc1}, "BF16": {0x20, 0xc0}} {
		f := newFixture()
		head := bytes.Repeat(minusTwoAndAHalf, vocabSize*8)
		f.tensors["lm_head.weight"] = tensor{dtype, []int64{vocabSize, 8}, head}
		f.tensors["model.norm.weight"] = tensor{dtype, []int64{8}, head[:16]}
		m := f.mustConvert(t)
		wide, _ := binary.Append(nil, binary.LittleEndian, slices.Repeat([]float32{-2.5}, 8))
		if !bytes.Equal(dataOf(t, m, "output_norm.weight"), wide) || !bytes.Equal(dataOf(t, m, "output.weight"), head) {
			t.Errorf("%s: the values changed", dtype)
		}
	}
}

func TestTiedHeadIsStoredOnlyIfItDiffers(t *testing.T) {
	for name, c := range map[string]struct {
		change func(map[string]tensor)
		stored bool
	}{
		"left out":  {func(w map[string]tensor) { delete(w, "lm_head.weight") }, false},
		"alone":     {func(w map[string]tensor) { delete(w, "model.embed_tokens.weight") }, false},
		"repeated":  {func(map[string]tensor) {}, false},
		"different": {func(w map[string]tensor) { w["lm_head.weight"].data[5000]++ }, true},
	} {
		f := newFixture()
		f.config["tie_word_embeddings"] = true
		c.change(f.tensors)
		if stored := dataOf(t, f.mustConvert(t), "output.weight") != nil; stored != c.stored {
			t.Errorf("%s: stored is %t", name, stored)
		}
	}
}

func setting(values object) func(*fixture) { return func(f *fixture) { maps.Copy(f.config, values) } }

func family(name string, values object) func(*fixture) {
	return func(f *fixture) {
		f.become(name)
		maps.Copy(f.config, values)
	}
}

func file(name string, content any) func(*fixture) {
	return func(f *fixture) { f.files[name] = content }
}

func addingAround(pieces ...string) object {
	var single []object
	for _, piece := range pieces {
		kind := "SpecialToken"
		if piece == "A" {
			kind = "Sequence"
		}
		single = append(single, object{kind: object{"id": piece}})
	}
	return object{"type": "Sequence", "processors": []object{{"type": "ByteLevel"}, {
		"type": "TemplateProcessing", "single": single,
		"special_tokens": object{"<s>": object{"ids": []int{3}}, "<end>": object{"ids": []int{4}}},
	}}}
}

func TestMetadata(t *testing.T) {
	yarn := object{"type": "yarn", "factor": 4, "original_max_position_embeddings": 8192}
	for name, c := range map[string]struct {
		change  func(*fixture)
		want    gguf.Metadata
		warning string
	}{
		"defaults": {func(*fixture) {}, gguf.Metadata{
			"llama.rope.freq_base": float32(1e4), "llama.attention.head_count_kv": uint32(2), "tokenizer.ggml.pre": "gpt-2",
			gguf.KeyBOS: nil, gguf.KeyEOS: uint32(4), "tokenizer.ggml.add_bos_token": false,
		}, ""},
		"theta of version 4": {setting(object{"rope_theta": 5e5, "rope_scaling": nil}), gguf.Metadata{"llama.rope.freq_base": float32(5e5)}, ""},
		"yarn added by hand to version 5": {
			family("qwen2", object{"rope_parameters": object{"rope_theta": 1e6, "rope_type": "default"}, "rope_scaling": yarn}),
			gguf.Metadata{"qwen2.rope.freq_base": float32(1e6), "qwen2.rope.scaling.type": "yarn", "qwen2.context_length": uint32(32768)},
			"",
		},
		"vLLM's yarn":            {setting(object{"rope_scaling": object{"type": "yarn", "factor": 2, "attn_factor": 0.9}}), nil, "attn_factor is ignored"},
		"dynamic rope":           {setting(object{"rope_scaling": object{"type": "dynamic", "factor": 2}}), nil, "stays at 8192"},
		"Mistral's usual window": {family("mistral", nil), gguf.Metadata{"llama.context_length": uint32(4096)}, "4096 tokens, not 8192"},
		"no window":              {family("mistral", object{"sliding_window": nil}), gguf.Metadata{"llama.context_length": uint32(8192)}, ""},
		"Qwen's unused window":   {family("qwen2", object{"sliding_window": 64, "max_window_layers": 0}), nil, ""},
		"Qwen's window":          {family("qwen2", object{"use_sliding_window": true, "max_window_layers": 0}), nil, "4096 tokens"},
		"saved frequencies":      {func(f *fixture) { f.tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = counting(2) }, nil, ""},
		"no head": {func(f *fixture) {
			f.config["architectures"] = []string{"LlamaModel"}
			delete(f.tensors, "lm_head.weight")
		}, nil, "embeddings only"},

		"several ends": {
			file("generation_config.json", "\ufeff"+`{"eos_token_id": [3, 3, 2, 1, 0]}`),
			gguf.Metadata{gguf.KeyEOS: uint32(3), "tokenizer.ggml.eot_token_id": uint32(2), "tokenizer.ggml.eom_token_id": uint32(1)},
			"token 0 may not end",
		},
		"tokens around a text": {
			func(f *fixture) { f.tokenizer["post_processor"] = addingAround("<s>", "A", "<end>") },
			gguf.Metadata{gguf.KeyBOS: uint32(3), "tokenizer.ggml.add_bos_token": true, "tokenizer.ggml.add_eos_token": true},
			"",
		},
		"named tokens and templates": {func(f *fixture) {
			f.tokenizerConfig = object{
				"bos_token": object{"content": "<s>"}, "eos_token": "ab",
				"chat_template": []object{{"name": "tool_use", "template": "T"}, {"name": "default", "template": "D"}},
			}
		}, gguf.Metadata{
			gguf.KeyBOS: uint32(3), gguf.KeyEOS: uint32(2), "tokenizer.ggml.eot_token_id": uint32(4),
			gguf.KeyChatTemplate: "D", gguf.KeyToolTemplate: "T",
		}, ""},
		"template file":   {file("chat_template.jinja", "J"), gguf.Metadata{gguf.KeyChatTemplate: "J"}, ""},
		"add_bos_token":   {func(f *fixture) { f.tokenizerConfig["add_bos_token"] = true }, nil, "disagrees"},
		"ignore_merges":   {func(f *fixture) { f.model["ignore_merges"] = true }, nil, "fixes ignore_merges"},
		"merges in pairs": {func(f *fixture) { f.model["merges"] = [][]string{{"a", "b"}} }, nil, ""},
		"token without a row": {
			file("tokenizer_config.json", `{"added_tokens_decoder": {"264": {"content": "<pad>"}}}`), nil, `no embeddings for the tokenizer's "<pad>"`,
		},
		"token that strips": {
			file("tokenizer_config.json", `{"added_tokens_decoder": {"5": {"content": "<x>", "rstrip": true}}}`), nil, `next to "<x>"`,
		},
		"SentencePiece": {func(f *fixture) { f.useSentencePiece(sentencePiece(2, 0)) }, gguf.Metadata{
			"tokenizer.ggml.model": "llama", "tokenizer.ggml.add_space_prefix": true, "tokenizer.ggml.add_bos_token": true,
			gguf.KeyBOS: uint32(1), gguf.KeyEOS: uint32(2),
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture()
			c.change(f)
			m := f.mustConvert(t)
			for key, want := range c.want {
				if diff := cmp.Diff(want, m.Metadata[key]); diff != "" {
					t.Errorf("%s (-want +got):\n%s", key, diff)
				}
			}
			if got := m.String(convert.KeyWarnings); !strings.Contains(got, c.warning) || c.warning == "" && got != "" {
				t.Errorf("warned %q, want %q", got, c.warning)
			}
		})
	}
}

func TestOrdinaryTokenThatLooksSpecialIsHidden(t *testing.T) {
	f := newFixture()
	f.model["vocab"].(object)["</s>"] = 5
	m := f.mustConvert(t)
	m.Metadata["probe"] = uint32(5)
	if text, err := m.TokenText("probe"); text != "<|no token 5|>" || err != nil {
		t.Errorf("token 5 is %q (%v)", text, err)
	}
}

func TestCancellationLeavesNoFile(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	out := filepath.Join(t.TempDir(), "model.gguf")
	err := convert.Convert(ctx, newFixture().save(t), out)
	if _, statErr := os.Stat(out); !errors.Is(err, context.Canceled) || statErr == nil {
		t.Errorf("got %v, and looking for the file gave %v", err, statErr)
	}
}
