package convert

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"neso/internal/backend/llamacpp/gguf"
)

// A slot is a tensor that the config calls for.
type slot struct {
	from, to string
	shape    []int64 // in the checkpoint's order
	// rotated marks the projections to queries and keys.
	rotated bool
}

const (
	embeddings = "embed_tokens.weight"
	outputHead = "lm_head.weight"
)

// slots lists the tensors in the order of their use, which suits the kernel's read-ahead.
func (m *modelConfig) slots(withHead bool) []slot {
	var slots []slot
	norm := func(from, to string, width int) {
		slots = append(slots, slot{from: from + ".weight", to: to + ".weight", shape: []int64{int64(width)}})
	}
	linear := func(from, to string, in, out int, bias bool) {
		rotated := strings.HasSuffix(to, "attn_q") || strings.HasSuffix(to, "attn_k")
		slots = append(slots, slot{from + ".weight", to + ".weight", []int64{int64(out), int64(in)}, rotated})
		if bias {
			slots = append(slots, slot{from + ".bias", to + ".bias", []int64{int64(out)}, rotated})
		}
	}
	attentionBias, mlpBias := m.Type == "llama" && m.AttentionBias, m.Type == "llama" && m.MLPBias
	qkvBias := attentionBias || m.Type == "qwen2"
	queries, keys := m.Heads*m.HeadWidth, m.KVHeads*m.HeadWidth

	linear("embed_tokens", "token_embd", m.Width, m.VocabSize, false)
	for layer := range m.Layers {
		from, to := fmt.Sprintf("layers.%d.", layer), fmt.Sprintf("blk.%d.", layer)
		norm(from+"input_layernorm", to+"attn_norm", m.Width)
		linear(from+"self_attn.q_proj", to+"attn_q", m.Width, queries, qkvBias)
		linear(from+"self_attn.k_proj", to+"attn_k", m.Width, keys, qkvBias)
		linear(from+"self_attn.v_proj", to+"attn_v", m.Width, keys, qkvBias)
		if m.Type == "qwen3" {
			norm(from+"self_attn.q_norm", to+"attn_q_norm", m.HeadWidth)
			norm(from+"self_attn.k_norm", to+"attn_k_norm", m.HeadWidth)
		}
		linear(from+"self_attn.o_proj", to+"attn_output", queries, m.Width, attentionBias)
		norm(from+"post_attention_layernorm", to+"ffn_norm", m.Width)
		linear(from+"mlp.gate_proj", to+"ffn_gate", m.Width, m.FeedForward, mlpBias)
		linear(from+"mlp.up_proj", to+"ffn_up", m.Width, m.FeedForward, mlpBias)
		linear(from+"mlp.down_proj", to+"ffn_down", m.FeedForward, m.Width, mlpBias)
	}
	norm("norm", "output_norm", m.Width)
	if withHead {
		linear("lm_head", "output", m.Width, m.VocabSize, false)
	}
	return slots
}

// addTensors takes every tensor out of w, or fails: one left over would be a part of the
// model that is not run.
func (c *conversion) addTensors(ctx context.Context, w *weights) error {
	withHead, err := c.settleHead(ctx, w.tensors)
	if err != nil {
		return err
	}
	for _, s := range c.config.slots(withHead) {
		source, err := c.fill(s, w.tensors[s.from])
		if err != nil {
			return err
		}
		c.tensors = append(c.tensors, source)
		delete(w.tensors, s.from)
	}
	for _, key := range slices.Sorted(maps.Keys(w.tensors)) {
		// Old checkpoints saved the rotary frequencies, which follow from the config.
		if extra := w.tensors[key]; !strings.HasSuffix(key, "rotary_emb.inv_freq") {
			return fmt.Errorf("%q has tensor %.200q, which is no part of the %s model that %s describes; restore the checkpoint's own files, or %s",
				extra.shard, extra.name, c.config.Type, configFile, useGGUF)
		}
	}
	fileTypes := map[gguf.Type]uint32{gguf.F32: 0, gguf.F16: 1, gguf.BF16: 32}
	c.metadata["general.file_type"] = fileTypes[c.tensors[0].Type]
	return nil
}

// settleHead reports whether the file needs an output head. Without one llama.cpp uses the embeddings.
func (c *conversion) settleHead(ctx context.Context, tensors map[string]*stored) (bool, error) {
	head := tensors[outputHead]
	switch {
	case head == nil && !c.config.Tied && c.config.hasClass("Model"):
		c.warn("the checkpoint has no output head, so it is good for embeddings only")
		return false, nil
	case head == nil || !c.config.Tied:
		return !c.config.Tied, nil
	case tensors[embeddings] == nil: // of two tied tensors, either may be the one that was saved
		tensors[embeddings] = head
	default:
		// A head that was trained apart is kept, whatever the config says.
		if same, err := sameData(ctx, head, tensors[embeddings]); err != nil || !same {
			return true, err
		}
	}
	delete(tensors, outputHead)
	return false, nil
}

func (c *conversion) fill(s slot, from *stored) (gguf.Source, error) {
	if from == nil {
		return gguf.Source{}, fmt.Errorf("the weights lack tensor %q, which %s calls for; check that all files are from one checkpoint", s.from, configFile)
	}
	storedType, known := storedTypes[from.Type]
	if !known {
		return gguf.Source{}, fmt.Errorf("%q has tensor %q in %.20q, and only BF16, F16 and F32 are converted; serve the unquantized checkpoint, or a GGUF",
			from.shard, from.name, from.Type)
	}
	if !slices.Equal(from.Shape, s.shape) {
		return gguf.Source{}, fmt.Errorf("%q has tensor %q of shape %v, and %s calls for %v; check that all files are from one checkpoint",
			from.shard, from.name, from.Shape[:min(len(from.Shape), 8)], configFile, s.shape)
	}
	// Matrices keep their type, which loses nothing. llama.cpp wants vectors in F32.
	t := gguf.Tensor{Name: s.to, Shape: slices.Clone(s.shape), Type: storedType}
	slices.Reverse(t.Shape)
	if from.data.Size() != t.Bytes() {
		return gguf.Source{}, fmt.Errorf("%q is corrupt: tensor %q has %d bytes, and its shape needs %d; download or copy it again",
			from.shard, from.name, from.data.Size(), t.Bytes())
	}
	if len(t.Shape) == 1 {
		t.Type = gguf.F32
	}
	headWidth := 0
	if s.rotated && c.config.architecture() == "llama" {
		headWidth = c.config.HeadWidth
	}
	return gguf.Source{Tensor: t, Data: func(w io.Writer) error { return copyTensor(w, from, t.Type, headWidth) }}, nil
}
