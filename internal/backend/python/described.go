package python

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"neso/internal/backend/python/environment"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/tensor"
)

// defaultMaxBatchSize is the --backend-config key that every built-in backend has.
const defaultMaxBatchSize = "default-max-batch-size"

// described is what a built-in backend says of a model, and of itself.
type described struct {
	Inputs, Outputs []describedTensor
	GPU             bool
	WhyNoGPU        string `json:"why_no_gpu"`
	SpansGPUs       bool   `json:"spans_gpus"`
	DeviceTensors   bool   `json:"device_tensors"`
	SelfBatching    bool   `json:"self_batching"`
	Language        *traits
	Amended         string
	Merged          bool
	// These are what it honours.
	Parameters, Settings, Fields []string

	defaultMaxBatchSize *int32 // the flag's
}

type describedTensor struct {
	Name, Type string
	Shape      tensor.Shape // nil for any rank
	Optional   bool
}

type traits struct {
	ChatTemplate  string `json:"chat_template"`
	ToolTemplate  string `json:"tool_template"`
	BOS, EOS      string
	ContextLength int  `json:"context_length"`
	EmbedsOnly    bool `json:"embeds_only"`
}

func (d *described) fill(out *config.Description) (err error) {
	*out = config.Description{
		ComputeBound: d.Merged, SelfBatching: d.SelfBatching, Amended: d.Amended, Language: (*llm.Traits)(d.Language),
		GPU: d.GPU, WhyNoGPU: d.WhyNoGPU, SpansGPUs: d.SpansGPUs, DeviceTensors: d.DeviceTensors, Honours: d.Fields,
		DefaultMaxBatchSize: d.defaultMaxBatchSize,
	}
	if out.Inputs, err = tensorSpecs(d.Inputs); err == nil {
		out.Outputs, err = tensorSpecs(d.Outputs)
	}
	return err
}

func tensorSpecs(tensors []describedTensor) (specs []config.TensorSpec, _ error) {
	for _, t := range tensors {
		dataType := tensor.ParseDataType(t.Type)
		if dataType.String() != t.Type {
			return nil, fmt.Errorf("tensor %s has type %s, which the protocol lacks; cast it in the model", infer.Quote(t.Name), infer.Quote(t.Type))
		}
		specs = append(specs, config.TensorSpec{Name: t.Name, Type: dataType, Shape: t.Shape, AnyRank: t.Shape == nil, Optional: t.Optional})
	}
	return specs, nil
}

func (m *model) warnOfUnknown(d described) {
	name, log := m.hosting.Name, m.spec.Log
	for _, key := range slices.Sorted(maps.Keys(m.spec.Config.GetParameters())) {
		if !slices.Contains(d.Parameters, key) && key != environment.Parameter && !strings.HasPrefix(key, "neso.") {
			log.Warn("a parameter has no effect: the "+name+" backend does not know it", "parameter", key)
		}
	}
	for _, field := range backendFields(m.spec.Config) {
		if !slices.Contains(d.Fields, field) {
			log.Warn("a setting has no effect on the "+name+" backend", "setting", field)
		}
	}
	if _, said := m.backend.settingsChecked.LoadOrStore(name, true); said {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(m.backend.opts.Settings[name])) {
		if !slices.Contains(d.Settings, key) && key != defaultMaxBatchSize {
			m.backend.opts.Log.Warn("a --backend-config key has no effect: the "+name+" backend does not know it", "key", key)
		}
	}
}

func (m *model) warn(_ context.Context, args struct{ Message string }) (any, error) {
	if _, said := m.hosting.warned.LoadOrStore(args.Message, true); !said {
		m.spec.Log.Warn("a warning from the "+m.hosting.Name+" backend", "message", args.Message)
	}
	return nil, nil
}

// reportArgs is an llm.Report, with its times in seconds.
type reportArgs struct {
	PromptTokens     int64     `json:"prompt_tokens"`
	CachedTokens     int64     `json:"cached_tokens"`
	GeneratedTokens  int64     `json:"generated_tokens"`
	FirstTokens      []float64 `json:"first_tokens"`
	Gaps             []float64
	Running, Waiting int
	CacheUsed        int `json:"cache_used"`
	CacheSize        int `json:"cache_size"`
	CacheLimit       int `json:"cache_limit"`
}

func (m *model) report(_ context.Context, r reportArgs) (any, error) {
	if m.spec.Report != nil {
		m.spec.Report(llm.Report{
			PromptTokens: r.PromptTokens, CachedTokens: r.CachedTokens, GeneratedTokens: r.GeneratedTokens,
			FirstTokens: durations(r.FirstTokens), Gaps: durations(r.Gaps), Running: r.Running, Waiting: r.Waiting,
			CacheUsed: r.CacheUsed, CacheSize: r.CacheSize, CacheLimit: r.CacheLimit,
		})
	}
	return nil, nil
}

func durations(seconds []float64) []time.Duration {
	all := make([]time.Duration, len(seconds))
	for i, s := range seconds {
		all[i] = time.Duration(s * float64(time.Second))
	}
	return all
}
