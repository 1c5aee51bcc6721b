package convert

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"neso/internal/backend/llamacpp/gguf"
)

// A rope says how positions rotate queries and keys. Zero stands for a key that is left out.
type rope struct {
	Type           string  `json:"rope_type"`
	OldType        string  `json:"type"`
	Theta          float64 `json:"rope_theta"`
	RotaryShare    float64 `json:"partial_rotary_factor"`
	Factor         float64 `json:"factor"`
	OriginalLength float64 `json:"original_max_position_embeddings"`

	// For llama3.
	LowTurns  float64 `json:"low_freq_factor"`
	HighTurns float64 `json:"high_freq_factor"`

	// For yarn.
	AttentionFactor float64 `json:"attention_factor"`
	Scale           float64 `json:"mscale"`
	ScaleAll        float64 `json:"mscale_all_dim"`
	BetaFast        float64 `json:"beta_fast"`
	BetaSlow        float64 `json:"beta_slow"`
	Truncate        *bool   `json:"truncate"`
	// Some checkpoints have this key of vLLM's.
	ForeignFactor float64 `json:"attn_factor"`
}

// addRope returns the context length, which scaling may extend.
func (c *conversion) addRope() (int, error) {
	m := c.config
	// Model cards tell users to add rope_scaling by hand, so it may stand beside rope_parameters.
	base := cmp.Or(m.RopeParameters, &rope{})
	r := *cmp.Or(m.RopeScaling, base)
	r.Type = cmp.Or(r.Type, r.OldType, "default")
	r.Theta = cmp.Or(r.Theta, base.Theta, m.RopeTheta)
	r.OriginalLength = cmp.Or(r.OriginalLength, float64(m.ContextLength))
	if r.Type == "yarn" {
		r.Factor = cmp.Or(r.Factor, float64(m.ContextLength)/r.OriginalLength)
	}
	scales := r.Type == "linear" || r.Type == "yarn" || r.Type == "llama3"
	switch {
	case cmp.Or(r.RotaryShare, m.RotaryShare, 1) != 1:
		return 0, errors.New("sets partial_rotary_factor, which llama.cpp lacks for this family; use the python backend")
	case r.Theta <= 1 || r.Theta > math.MaxFloat32:
		return 0, fmt.Errorf("has rope_theta %v; restore the checkpoint's own file", r.Theta)
	case scales && (r.Factor < 1 || r.OriginalLength < 1 || r.Factor*r.OriginalLength > math.MaxInt32):
		return 0, fmt.Errorf("scales %v positions by a factor of %v; give the rope scaling a factor of 1 or more, and a sound length", r.OriginalLength, r.Factor)
	}
	c.set("rope.freq_base", r.Theta)
	c.set("rope.dimension_count", m.HeadWidth)

	switch {
	case r.Type == "default":
	case r.Type == "linear":
		c.set("rope.scaling.type", "linear")
		c.set("rope.scaling.factor", r.Factor)
	case r.Type == "dynamic": // changes nothing until the sequence outgrows this length
		c.warn("the context stays at %d tokens, because llama.cpp has no dynamic rope scaling", m.ContextLength)
	case r.Type == "yarn":
		return max(m.ContextLength, int(r.Factor*r.OriginalLength)), c.addYarn(r)
	case r.Type == "llama3" && m.architecture() == "llama":
		return m.ContextLength, c.addLlama3Frequencies(r)
	default:
		return 0, fmt.Errorf("has rope scaling of type %.40q, which is not converted for %s models; %s", r.Type, m.Type, useGGUF)
	}
	return m.ContextLength, nil
}

func (c *conversion) addYarn(r rope) error {
	if cmp.Or(r.BetaFast, 32) != 32 || cmp.Or(r.BetaSlow, 1) != 1 || r.Truncate != nil && !*r.Truncate {
		return errors.New("changes yarn's beta_fast, beta_slow or truncate, which llama.cpp fixes for this family; use the python backend")
	}
	if cmp.Or(r.ForeignFactor, 1) != 1 {
		c.warn("yarn's attn_factor is ignored, as it is by transformers; set attention_factor to scale attention")
	}
	magnitude := func(scale float64) float64 { return 1 + 0.1*scale*math.Log(r.Factor) }
	wanted := magnitude(1)
	if r.Scale != 0 && r.ScaleAll != 0 {
		wanted = magnitude(r.Scale) / magnitude(r.ScaleAll)
	}
	c.set("rope.scaling.type", "yarn")
	c.set("rope.scaling.factor", r.Factor)
	c.set("rope.scaling.original_context_length", int(r.OriginalLength))
	// llama.cpp multiplies this by the usual magnitude.
	c.set("rope.scaling.attn_factor", cmp.Or(r.AttentionFactor, wanted)/magnitude(1))
	return nil
}

// addLlama3Frequencies stores a divisor for each frequency. One that turns often within the
// original context is kept, one that turns seldom is slowed by the factor, and the rest are blended.
func (c *conversion) addLlama3Frequencies(r rope) error {
	if r.LowTurns <= 0 || r.HighTurns < r.LowTurns {
		return errors.New("needs a low_freq_factor above 0 and a high_freq_factor above that for llama3 scaling; restore the checkpoint's own file")
	}
	divisors := make([]float32, c.config.HeadWidth/2)
	for i := range divisors {
		turns := r.OriginalLength * math.Pow(r.Theta, -float64(i)/float64(len(divisors))) / (2 * math.Pi)
		kept := min(max((turns-r.LowTurns)/(r.HighTurns-r.LowTurns), 0), 1)
		divisors[i] = float32(1 / (kept + (1-kept)/r.Factor))
	}
	c.tensors = append(c.tensors, gguf.Source{
		Tensor: gguf.Tensor{Name: "rope_freqs.weight", Shape: []int64{int64(len(divisors))}, Type: gguf.F32},
		Data:   func(w io.Writer) error { return binary.Write(w, binary.LittleEndian, divisors) },
	})
	return nil
}
