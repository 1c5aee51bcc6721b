package convert_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"neso/internal/backend/llamacpp/convert"
	"neso/internal/backend/llamacpp/gguf"
)

type object = map[string]any

type tensor struct {
	dtype string
	shape []int64
	data  []byte
}

// counting is an F32 tensor of 0, 1, 2 and so on.
func counting(shape ...int64) tensor {
	n := int64(1)
	for _, length := range shape {
		n *= length
	}
	t := tensor{dtype: "F32", shape: shape}
	for i := range n {
		t.data = binary.LittleEndian.AppendUint32(t.data, math.Float32bits(float32(i)))
	}
	return t
}

// A fixture is a LLaMA of one layer, for a test to change before it is saved.
type fixture struct {
	config, tokenizer, model, tokenizerConfig object
	tensors                                   map[string]tensor
	// files override what is saved. A value is a string or []byte, JSON, or nil for no file.
	files object
}

const vocabSize = 264

func newFixture() *fixture {
	f := &fixture{
		config: object{
			"model_type": "llama", "architectures": []string{"LlamaForCausalLM"}, "vocab_size": vocabSize, "hidden_size": 8,
			"intermediate_size": 3, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 8192, "eos_token_id": 4,
		},
		model:           object{"type": "BPE", "vocab": object{"a": 0, "b": 1, "ab": 2}, "merges": []any{"a b"}},
		tokenizerConfig: object{},
		tensors: map[string]tensor{
			"model.embed_tokens.weight": counting(vocabSize, 8), "lm_head.weight": counting(vocabSize, 8), "model.norm.weight": counting(8),
		},
		files: object{},
	}
	f.tokenizer = object{
		"model": f.model, "pre_tokenizer": object{"type": "ByteLevel", "add_prefix_space": false},
		"added_tokens": []object{{"id": 3, "content": "<s>", "special": true}, {"id": 4, "content": "<end>", "special": true}},
	}
	for name, shape := range map[string][]int64{
		"input_layernorm": {8}, "post_attention_layernorm": {8}, "mlp.gate_proj": {3, 8}, "mlp.up_proj": {3, 8}, "mlp.down_proj": {8, 3},
		"self_attn.q_proj": {8, 8}, "self_attn.k_proj": {8, 8}, "self_attn.v_proj": {8, 8}, "self_attn.o_proj": {8, 8},
	} {
		f.tensors["model.layers.0."+name+".weight"] = counting(shape...)
	}
	return f
}

func (f *fixture) become(family string) {
	f.config["model_type"], f.config["architectures"], f.config["num_key_value_heads"] = family, nil, 2
	if family == "qwen2" {
		for _, name := range []string{"q", "k", "v"} {
			f.tensors["model.layers.0.self_attn."+name+"_proj.bias"] = counting(8)
		}
	}
}

func (f *fixture) safetensors() []byte {
	header := object{"__metadata__": object{"format": "pt"}}
	var data []byte
	for _, name := range slices.Sorted(maps.Keys(f.tensors)) {
		t := f.tensors[name]
		header[name] = object{"dtype": t.dtype, "shape": t.shape, "data_offsets": []int{len(data), len(data) + len(t.data)}}
		data = append(data, t.data...)
	}
	text, _ := json.Marshal(header)
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data)
}

// sentencePiece has <unk>, <s>, </s>, the bytes, and then a, b and ab.
func sentencePiece(modelType, trimsSpaces byte) []byte {
	var out []byte
	add := func(number protowire.Number, message []byte) {
		out = protowire.AppendBytes(protowire.AppendTag(out, number, protowire.BytesType), message)
	}
	piece := func(text string, kind byte) { add(1, append(protowire.AppendString([]byte{0x0a}, text), 0x18, kind)) }
	piece("<unk>", 2)
	piece("<s>", 3)
	piece("</s>", 3)
	for b := range 256 {
		piece(fmt.Sprintf("<0x%02X>", b), 6)
	}
	for _, text := range []string{"a", "b", "ab"} {
		piece(text, 1)
	}
	add(2, []byte{0x18, modelType})
	add(3, []byte{0x20, trimsSpaces})
	return out
}

func (f *fixture) useSentencePiece(model []byte) {
	f.files["tokenizer.json"], f.files["tokenizer.model"] = nil, model
}

func (f *fixture) save(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	files := object{
		"config.json": f.config, "tokenizer.json": f.tokenizer, "tokenizer_config.json": f.tokenizerConfig,
		"model.safetensors": f.safetensors(),
	}
	maps.Copy(files, f.files)
	for name, content := range files {
		var data []byte
		switch c := content.(type) {
		case nil:
			continue
		case string, []byte:
			data = fmt.Appendf(nil, "%s", c)
		default:
			data, _ = json.Marshal(c)
		}
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func (f *fixture) convert(t testing.TB) (*gguf.Model, error) {
	t.Helper()
	out := filepath.Join(t.TempDir(), "model.gguf")
	if err := convert.Convert(t.Context(), f.save(t), out); err != nil {
		if _, err := os.Stat(out); err == nil {
			t.Error("a failed conversion left a file")
		}
		return nil, err
	}
	m, err := gguf.Read(out)
	if err != nil {
		t.Fatal(err)
	}
	return m, nil
}

func (f *fixture) mustConvert(t *testing.T) *gguf.Model {
	t.Helper()
	m, err := f.convert(t)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// dataOf returns nil if there is no such tensor. It counts back from the end of the file.
func dataOf(t *testing.T, m *gguf.Model, name string) []byte {
	t.Helper()
	file, err := os.ReadFile(m.Paths[0])
	if err != nil {
		t.Fatal(err)
	}
	start := m.Size
	for _, tensor := range slices.Backward(m.Tensors) {
		if start -= (tensor.Bytes() + 31) &^ 31; tensor.Name == name {
			return file[start : start+tensor.Bytes()]
		}
	}
	return nil
}
