package convert

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"neso/internal/backend/llamacpp/gguf"
)

// useGGUF ends the error for a sound checkpoint that does not convert.
const useGGUF = "serve a GGUF of the model instead"

// A modelConfig is a config.json, as transformers 4 or 5 writes it.
type modelConfig struct {
	Type    string   `json:"model_type"`
	Classes []string `json:"architectures"`

	VocabSize     int     `json:"vocab_size"`
	Width         int     `json:"hidden_size"`
	FeedForward   int     `json:"intermediate_size"`
	Layers        int     `json:"num_hidden_layers"`
	Heads         int     `json:"num_attention_heads"`
	KVHeads       int     `json:"num_key_value_heads"`
	HeadWidth     int     `json:"head_dim"`
	ContextLength int     `json:"max_position_embeddings"`
	Epsilon       float64 `json:"rms_norm_eps"`
	Activation    string  `json:"hidden_act"`
	Tied          bool    `json:"tie_word_embeddings"`
	AttentionBias bool    `json:"attention_bias"`
	MLPBias       bool    `json:"mlp_bias"`

	Window       *int     `json:"sliding_window"`
	UseWindow    bool     `json:"use_sliding_window"`
	WindowedFrom int      `json:"max_window_layers"`
	LayerTypes   []string `json:"layer_types"`

	// Version 5 has RopeParameters in place of the other three.
	RopeParameters *rope   `json:"rope_parameters"`
	RopeScaling    *rope   `json:"rope_scaling"`
	RopeTheta      float64 `json:"rope_theta"`
	RotaryShare    float64 `json:"partial_rotary_factor"`

	EOS          tokenIDs `json:"eos_token_id"`
	Quantization *struct {
		Method string `json:"quant_method"`
	} `json:"quantization_config"`
}

// families has, by model_type, the values that transformers gives to keys that are left out.
// Sizes have none here: a checkpoint always states them.
var families = map[string]func() modelConfig{
	"llama":   func() modelConfig { return modelConfig{ContextLength: 2048} },
	"mistral": func() modelConfig { return modelConfig{ContextLength: 131072, KVHeads: 8, Window: new(4096)} },
	"qwen2":   func() modelConfig { return modelConfig{ContextLength: 32768, Window: new(4096), WindowedFrom: 28} },
	"qwen3": func() modelConfig {
		return modelConfig{ContextLength: 32768, Window: new(4096), WindowedFrom: 28, HeadWidth: 128}
	},
}

func parseConfig(data []byte) (*modelConfig, error) {
	// Other families use the same keys for values of other types.
	var kind struct {
		Type string `json:"model_type"`
	}
	if err := decodeJSON(configFile, data, &kind); err != nil {
		return nil, err
	}
	defaults, known := families[kind.Type]
	if !known {
		return nil, fmt.Errorf("%s has model_type %.80q, and only llama, mistral, qwen2 and qwen3 are converted; %s, or export it to ONNX",
			configFile, kind.Type, useGGUF)
	}
	m := defaults()
	m.Epsilon, m.Activation, m.RopeTheta = 1e-6, "silu", 10000
	if err := decodeJSON(configFile, data, &m); err != nil {
		return nil, err
	}
	m.KVHeads = cmp.Or(m.KVHeads, m.Heads)
	m.HeadWidth = cmp.Or(m.HeadWidth, m.Width/max(m.Heads, 1))
	if err := cmp.Or(m.checkKind(), m.checkSizes()); err != nil {
		return nil, fmt.Errorf("%s %w", configFile, err)
	}
	return &m, nil
}

func (m *modelConfig) checkKind() error {
	switch {
	case m.Quantization != nil:
		return fmt.Errorf("says that the weights are quantized (%.40q); serve the original checkpoint, which Neso can quantize, or a GGUF",
			cmp.Or(m.Quantization.Method, "quantization_config"))
	case len(m.Classes) > 0 && !m.hasClass("ForCausalLM") && !m.hasClass("Model"):
		return fmt.Errorf("names the class %.80q, and only plain causal language models are converted; %s", m.Classes[0], useGGUF)
	case m.Activation != "silu" && m.Activation != "swish":
		return fmt.Errorf("has hidden_act %.40q, and llama.cpp runs this family only with silu; use the python backend", m.Activation)
	case m.Type == "qwen3" && m.AttentionBias:
		return fmt.Errorf("sets attention_bias, which llama.cpp lacks for %s; use the python backend", m.Type)
	case m.Type == "qwen2" && m.Heads*m.HeadWidth != m.Width:
		return fmt.Errorf("has heads that do not add up to hidden_size, which llama.cpp needs for %s; use the python backend", m.Type)
	}
	return nil
}

func (m *modelConfig) hasClass(suffix string) bool {
	return slices.ContainsFunc(m.Classes, func(class string) bool { return strings.EqualFold(class, m.Type+suffix) })
}

func (m *modelConfig) checkSizes() error {
	for _, size := range []struct {
		key          string
		value, limit int
	}{
		{"vocab_size", m.VocabSize, 1 << 22},
		{"hidden_size", m.Width, 1 << 16},
		{"intermediate_size", m.FeedForward, 1 << 20},
		{"num_hidden_layers", m.Layers, 512},
		{"num_attention_heads", m.Heads, 1 << 12},
		{"num_key_value_heads", m.KVHeads, 1 << 12},
		{"head_dim", m.HeadWidth, 1 << 10},
		{"max_position_embeddings", m.ContextLength, math.MaxInt32},
	} {
		if size.value < 1 || size.value > size.limit {
			return fmt.Errorf("needs %s between 1 and %d, and has %d; restore the checkpoint's own file", size.key, size.limit, size.value)
		}
	}
	switch {
	case m.Heads%m.KVHeads != 0:
		return fmt.Errorf("has %d attention heads, which %d key-value heads do not divide; restore the checkpoint's own file", m.Heads, m.KVHeads)
	case m.HeadWidth%2 != 0:
		return fmt.Errorf("has heads of the odd width %d, which cannot be rotated; restore the checkpoint's own file", m.HeadWidth)
	case m.Epsilon < 0 || m.Epsilon > 1:
		return fmt.Errorf("has rms_norm_eps %v; restore the checkpoint's own file", m.Epsilon)
	}
	return nil
}

// architecture is llama.cpp's name for the family.
func (m *modelConfig) architecture() string {
	if m.Type == "mistral" {
		return "llama"
	}
	return m.Type
}

// window is how far back some layer attends, or 0 if all see everything.
func (m *modelConfig) window() int {
	windowed := m.Type == "mistral"
	if strings.HasPrefix(m.Type, "qwen") && m.UseWindow {
		windowed = slices.Contains(m.LayerTypes, "sliding_attention") || m.LayerTypes == nil && m.WindowedFrom < m.Layers
	}
	if !windowed || m.Window == nil {
		return 0
	}
	return *m.Window
}

// set records one of the architecture's settings.
func (c *conversion) set(name string, value any) {
	switch v := value.(type) {
	case int:
		value = uint32(v)
	case float64:
		value = float32(v)
	}
	c.metadata[c.config.architecture()+"."+name] = value
}

func (c *conversion) addSettings() error {
	m := c.config
	c.metadata[gguf.KeyArchitecture] = m.architecture()
	c.set("vocab_size", m.VocabSize)
	c.set("block_count", m.Layers)
	c.set("embedding_length", m.Width)
	c.set("feed_forward_length", m.FeedForward)
	c.set("attention.head_count", m.Heads)
	c.set("attention.head_count_kv", m.KVHeads)
	c.set("attention.key_length", m.HeadWidth)
	c.set("attention.value_length", m.HeadWidth)
	c.set("attention.layer_norm_rms_epsilon", m.Epsilon)

	length, err := c.addRope()
	if err != nil {
		return fmt.Errorf("%s %w", configFile, err)
	}
	// Within the window, attending to everything is the same thing.
	if window := m.window(); window > 0 && window < length {
		c.warn("the context is %d tokens, not %d, because llama.cpp has no sliding window for %s models", window, length, m.Type)
		length = window
	}
	c.set("context_length", length)
	return nil
}
