package convert_test

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestErrors(t *testing.T) {
	const pointer = "version https://git-lfs.github.com/spec/v1\n"
	weights := newFixture().safetensors()
	inPlaceOfWeights := func(name string, content any) func(*fixture) {
		return func(f *fixture) { f.files["model.safetensors"], f.files[name] = nil, content }
	}
	sharded := func(second string) func(*fixture) {
		return func(f *fixture) {
			inPlaceOfWeights("model.safetensors.index.json", object{"weight_map": object{"x": "a", "y": second}})(f)
			f.files["a"], f.files["copy"] = weights, weights
		}
	}
	withTensor := func(name string, t tensor) func(*fixture) { return func(f *fixture) { f.tensors[name] = t } }
	tokenizer := func(key string, value any) func(*fixture) { return func(f *fixture) { f.tokenizer[key] = value } }
	model := func(key string, value any) func(*fixture) { return func(f *fixture) { f.model[key] = value } }
	pieces := func(data []byte) func(*fixture) { return func(f *fixture) { f.useSentencePiece(data) } }

	for want, change := range map[string]func(*fixture){
		"no config.json beside them": file("config.json", nil),
		"LoRA adapter":               func(f *fixture) { f.files = object{"config.json": nil, "adapter_config.json": "{}"} },
		"has no weights":             file("model.safetensors", nil),
		"a pickle":                   inPlaceOfWeights("pytorch_model.bin", "x"),
		"neither model.safetensors":  inPlaceOfWeights("consolidated.safetensors", "x"),
		`"b" is missing`:             sharded("b"),
		"outside the checkpoint's":   sharded("../b"),
		`"copy" repeats tensor`:      sharded("copy"),
		"neither tokenizer.json":     file("tokenizer.json", nil),

		`"model.safetensors" is a Git LFS pointer`: file("model.safetensors", pointer),
		`"tokenizer.json" is a Git LFS pointer`:    file("tokenizer.json", pointer),
		`"model.safetensors" is empty`:             file("model.safetensors", ""),
		"end within the header":                    file("model.safetensors", weights[:100]),
		"is truncated: it has":                     file("model.safetensors", weights[:len(weights)-1]),
		"not a safetensors file":                   file("model.safetensors", "<!DOCTYPE html>"),
		"config.json is not JSON: line 2":          file("config.json", "{\n\"a\": 1,}"),
		"config.json is not UTF-8":                 file("config.json", "\xff\xfe{\x00}\x00"),
		`"hidden_size" cannot be a JSON string`:    setting(object{"hidden_size": "8"}),

		`model_type "gemma2"`:          setting(object{"model_type": "gemma2", "hidden_act": []int{1}}),
		"ForSequenceClassification":    setting(object{"architectures": []string{"LlamaForSequenceClassification"}}),
		`quantized ("awq")`:            setting(object{"quantization_config": object{"quant_method": "awq"}}),
		`hidden_act "gelu"`:            setting(object{"hidden_act": "gelu"}),
		"needs num_attention_heads":    setting(object{"num_attention_heads": 0}),
		"do not divide":                setting(object{"num_key_value_heads": 3}),
		"partial_rotary_factor":        setting(object{"partial_rotary_factor": 0.5}),
		`scaling of type "longrope"`:   setting(object{"rope_scaling": object{"type": "longrope"}}),
		"a factor of 0":                setting(object{"rope_scaling": object{"type": "linear"}}),
		"beta_fast":                    setting(object{"rope_scaling": object{"type": "yarn", "factor": 2, "beta_fast": 16}}),
		"needs a low_freq_factor":      setting(object{"rope_scaling": object{"type": "llama3", "factor": 8}}),
		"lacks for qwen3":              family("qwen3", object{"attention_bias": true}),
		"names no token that ends":     setting(object{"eos_token_id": nil}),
		`lack tensor "layers.1.`:       setting(object{"num_hidden_layers": 2}),
		"config.json calls for [4 8]":  setting(object{"intermediate_size": 4}),
		`lack tensor "lm_head.weight"`: func(f *fixture) { delete(f.tensors, "lm_head.weight") },

		`"score.weight", which is no part`: withTensor("score.weight", counting(1)),
		`in "I8", and only`:                withTensor("model.norm.weight", tensor{"I8", []int64{8}, make([]byte, 8)}),
		"its shape needs 32":               withTensor("model.norm.weight", tensor{"F32", []int64{8}, make([]byte, 8)}),

		`type "Unigram"`:            model("type", "Unigram"),
		"the model has only 264":    model("vocab", object{"a": 264}),
		"two tokens with the id 0":  model("vocab", object{"a": 0, "b": 0}),
		`the merge "b a"`:           model("merges", []string{"b a"}),
		`"a", is repeated`:          tokenizer("added_tokens", []object{{"id": 4, "content": "a"}}),
		"Lowercase ByteLevel":       tokenizer("normalizer", object{"type": "Lowercase"}),
		"ByteLevel(prefix=true":     tokenizer("pre_tokenizer", object{"type": "ByteLevel", "add_prefix_space": true}),
		`type "BertProcessing"`:     tokenizer("post_processor", object{"type": "BertProcessing"}),
		"the tokens [3 4] on one":   tokenizer("post_processor", addingAround("<s>", "<end>", "A")),
		"not a SentencePiece model": pieces([]byte("IQ== 0\nIg== 1\n")),
		"is truncated, or":          pieces(sentencePiece(2, 0)[:1001]),
		"not a BPE model":           pieces(sentencePiece(1, 0)),
		"normalizes text":           pieces(sentencePiece(2, 1)),
		"has no token <0x00>": func(f *fixture) {
			f.model["byte_fallback"], f.tokenizer["pre_tokenizer"] = true, object{"type": "Metaspace", "replacement": "▁", "split": false}
		},
	} {
		f := newFixture()
		change(f)
		if _, err := f.convert(t); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// Whatever one file holds, the result is an error, or a GGUF that the reader accepts.
func FuzzConvert(f *testing.F) {
	names := []string{"config.json", "tokenizer.json", "model.safetensors", "tokenizer.model", "tokenizer_config.json", "model.safetensors.index.json"}
	seed := newFixture()
	seed.tokenizer["post_processor"] = addingAround("<s>", "A")
	config, _ := json.Marshal(seed.config)
	tokenizer, _ := json.Marshal(seed.tokenizer)
	tokenizerConfig, _ := json.Marshal(seed.tokenizerConfig)
	index := []byte(`{"weight_map": {"a": "shard", "b": "shard"}}`)
	for i, data := range [][]byte{config, tokenizer, seed.safetensors(), sentencePiece(2, 0), tokenizerConfig, index} {
		f.Add(uint8(i), data)
	}
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		checkpoint, name := newFixture(), names[int(which)%len(names)]
		if checkpoint.files[name] = data; name == "tokenizer.model" {
			checkpoint.useSentencePiece(data)
		} else if name == "model.safetensors.index.json" {
			checkpoint.files["model.safetensors"], checkpoint.files["shard"] = nil, checkpoint.safetensors()
		}
		if _, err := checkpoint.convert(t); err != nil && strings.ContainsAny(err.Error(), "\n\x1b") {
			t.Errorf("the error %q has control characters", err)
		}
	})
}
