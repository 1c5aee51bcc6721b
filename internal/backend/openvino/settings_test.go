package openvino

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"neso/internal/backend"
	"neso/internal/backend/kit"
	"neso/internal/cpu"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// specWith takes parameters as KEY=VALUE, with spaces between them.
func specWith(parameters string, instances int32) (backend.Spec, *strings.Builder) {
	cfg := &pb.ModelConfig{Parameters: map[string]*pb.ModelParameter{}}
	for parameter := range strings.FieldsSeq(parameters) {
		key, value, _ := strings.Cut(parameter, "=")
		cfg.Parameters[key] = &pb.ModelParameter{StringValue: value}
	}
	if instances > 0 {
		cfg.InstanceGroup = []*pb.ModelInstanceGroup{{Count: instances}}
	}
	log := new(strings.Builder)
	return backend.Spec{Name: "m", Config: cfg, Log: slog.New(slog.NewTextHandler(log, nil))}, log
}

func TestParametersBecomeProperties(t *testing.T) {
	for _, c := range []struct {
		parameters string
		instances  int32
		taken      int // of the budget's eight threads, by another model
		// want is threads, streams, hint and precision.
		want, warning string
	}{
		{want: "8 - LATENCY f32"},
		{parameters: "HINT_BF16=yes TARGET_DEVICE=cpu NUM_STREAMS=", want: "8 - LATENCY bf16"},
		{parameters: "PERFORMANCE_HINT=throughput", want: "8 - THROUGHPUT f32"},
		{parameters: "NUM_STREAMS=AUTO", want: "8 - THROUGHPUT f32"},
		{parameters: "NUM_STREAMS=2 INFERENCE_NUM_THREADS=4", instances: 3, want: "4 2 LATENCY f32"},
		{parameters: "PERFORMANCE_HINT=THROUGHPUT", instances: 3, want: "8 3 LATENCY f32"},
		{instances: 20, want: "8 8 LATENCY f32"},
		{taken: 5, want: "8 - LATENCY f32"},
		{parameters: "INFERENCE_NUM_THREADS=6", taken: 5, want: "3 - LATENCY f32", warning: "no room"},
		{parameters: "INFERENCE_NUM_THREADS=4", taken: 7, instances: 4, want: "4 4 LATENCY f32"},
		{parameters: "CPU_THREADS_NUM=2", want: "8 - LATENCY f32", warning: "now named INFERENCE_NUM_THREADS"},
		{parameters: "NUM_STREAM=2", want: "8 - LATENCY f32", warning: "did you mean NUM_STREAMS"},
		{parameters: "INFERENCE_NUM_THREADS=1", instances: 4, want: "1 1 LATENCY f32"},
		{parameters: "INFERENCE_NUM_THREADS=64", want: "8 - LATENCY f32", warning: "no room for INFERENCE_NUM_THREADS"},
		{parameters: "NUM_STREAMS=64", want: "8 8 LATENCY f32", warning: "NUM_STREAMS is lowered"},
		{parameters: "NUM_STREAMS=NUMA", want: "8 - LATENCY f32", warning: "not pinned"},
		{parameters: "COMPILATION_NUM_THREADS=2", want: "8 - LATENCY f32", warning: "no such setting"},
		{parameters: "TARGET_DEVICE=AUTO", want: "8 - LATENCY f32", warning: "only device"},
		{parameters: "CPU_BIND_THREAD=YES", want: "8 - LATENCY f32", warning: "does not know it"},
		{parameters: "ENABLE_BATCH_PADDING=YES", want: "8 - LATENCY f32", warning: "unless the configuration gives max_batch_size"},
	} {
		spec, log := specWith(c.parameters, c.instances)
		s, err := readSettings(spec, map[string]string{})
		if err != nil {
			t.Fatal(err)
		}
		b := New(kit.Options{Budget: cpu.NewBudget(8)})
		b.opts.Budget.Reserve("other", c.taken)
		threads, release := b.takeThreads(s, spec)
		p := s.properties(threads, declaredInstances(spec.Config))
		got := strings.Join([]string{p["INFERENCE_NUM_THREADS"], cmp.Or(p["NUM_STREAMS"], "-"), p["PERFORMANCE_HINT"], p["INFERENCE_PRECISION_HINT"]}, " ")
		if got != c.want || !strings.Contains(log.String(), c.warning) || c.warning == "" && log.Len() > 0 {
			t.Errorf("%+v: got %q, and the log %q", c, got, log)
		}
		release()
		if _, ok := b.opts.Budget.Reserve("other", 7); !ok {
			t.Errorf("%+v: threads stay reserved", c)
		}
	}
}

func TestOnlyThreadsThatAreAskedForAreReserved(t *testing.T) {
	for parameters, reserves := range map[string]bool{"": false, "NUM_STREAMS=2": false, "INFERENCE_NUM_THREADS=4": true} {
		spec, _ := specWith(parameters, 0)
		b := New(kit.Options{Budget: cpu.NewBudget(8), Library: func(context.Context) (string, error) { return "", nil }})
		assessment, err := b.Assess(t.Context(), spec, "snapshot")
		if err != nil || assessment.SharesThreads == reserves {
			t.Fatalf("%q in a worker: %+v, %v", parameters, assessment, err)
		}
		s, _ := readSettings(spec, b.defaults)
		b.takeThreads(s, spec)
		if _, room := b.opts.Budget.Reserve("later", 7); room == reserves {
			t.Errorf("%q in the server: room for a later model is %t", parameters, room)
		}
	}
}

func TestBadParametersAreRefusedByName(t *testing.T) {
	for _, parameter := range []string{
		"PERFORMANCE_HINT=FAST", "NUM_STREAMS=-1", "INFERENCE_NUM_THREADS=many", "COMPILATION_NUM_THREADS=1.5", "HINT_BF16=maybe",
		"RESHAPE_IO_LAYERS=y", "TARGET_DEVICE=GPU", "CPU_EXTENSION_PATH=absent.so",
	} {
		spec, _ := specWith(parameter, 0)
		key, _, _ := strings.Cut(parameter, "=")
		if _, err := readSettings(spec, map[string]string{}); infer.CodeOf(err) != infer.InvalidArgument || !strings.Contains(err.Error(), key) {
			t.Errorf("%s: got %v", parameter, err)
		}
	}
}

func TestStringsArePaddedAndTrimmed(t *testing.T) {
	encode := func(elements ...string) (data []byte) {
		for _, element := range elements {
			data = tensor.AppendString(data, element)
		}
		return data
	}
	tensors := []tensor.Tensor{{Type: tensor.Bytes, Shape: tensor.Shape{2, 2}, Data: encode("a", "bb", "ccc", "d")}}
	for _, step := range []struct {
		from, to int64
		want     []byte
	}{{2, 3, encode("a", "bb", "ccc", "d", "", "")}, {3, 1, encode("a", "bb")}} {
		resizeAll(tensors, step.from, step.to)
		if got := tensors[0]; !slices.Equal(got.Shape, tensor.Shape{step.to, 2}) || !slices.Equal(got.Data, step.want) {
			t.Errorf("%d rows: got %v %q", step.to, got.Shape, got.Data)
		}
	}
}
