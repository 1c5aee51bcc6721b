package onnx

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/backend"
	"neso/internal/cpu"
	"neso/internal/native/ort"
	"neso/internal/pb"
)

func specWith(t *testing.T, log *bytes.Buffer, text string, parameters ...string) backend.Spec {
	t.Helper()
	cfg := &pb.ModelConfig{}
	if err := prototext.Unmarshal([]byte(text), cfg); err != nil {
		t.Fatal(err)
	}
	cfg.Parameters = map[string]*pb.ModelParameter{}
	for _, parameter := range parameters {
		key, value, _ := strings.Cut(parameter, "=")
		cfg.Parameters[key] = &pb.ModelParameter{StringValue: value}
	}
	return backend.Spec{Name: "m", Config: cfg, Log: slog.New(slog.NewTextHandler(log, nil))}
}

func TestThreadsFitTheBudget(t *testing.T) {
	for _, c := range []struct {
		parameters   string
		intra, inter int // 0 is the shared pool
		warns        bool
	}{
		{"", 0, 0, false},
		{"intra_op_thread_count=0", 0, 0, false},
		{"intra_op_thread_count=1", 1, 1, false},
		{"intra_op_thread_count=4", 4, 1, false},
		{"intra_op_thread_count=8", 0, 0, false},
		{"intra_op_thread_count=64", 0, 0, true},
		{"intra_op_thread_count=2 inter_op_thread_count=4", 2, 1, true},
		{"session.intra_op.allow_spinning=1", 0, 0, true},
		{"session.force_spinning_stop=0", 0, 0, true},
		{"intra_op_thread_count=4 session.intra_op.allow_spinning=0", 4, 1, false},
		{"intra_op_thread_count=8 session.intra_op.allow_spinning=1", 8, 1, false},
		{"intra_op_thread_count=4 session.inter_op.allow_spinning=1", 4, 1, true},
		{"intra_op_thread_count=4 session.set_denormal_as_zero=1", 4, 1, true},
		{"execution_mode=1", 1, 8, false},
		{"execution_mode=1 intra_op_thread_count=3", 3, 6, false},
		{"execution_mode=1 intra_op_thread_count=4 inter_op_thread_count=6", 0, 0, true},
	} {
		var log bytes.Buffer
		spec := specWith(t, &log, "", strings.Fields(c.parameters)...)
		s, err := readSettings(spec, map[string]string{})
		if err != nil {
			t.Fatal(err)
		}
		s.takeThreads(cpu.NewBudget(8), spec)()
		if s.session.IntraOpThreads != c.intra || s.session.InterOpThreads != c.inter || (log.Len() > 0) != c.warns {
			t.Errorf("%q: got %d and %d threads and the log %q, want %d and %d, warning %t",
				c.parameters, s.session.IntraOpThreads, s.session.InterOpThreads, &log, c.intra, c.inter, c.warns)
		}
	}
}

func TestAModelsParametersOverrideTheServers(t *testing.T) {
	var log bytes.Buffer
	spec := specWith(t, &log, "optimization { graph { level: -1 } }", "enable_mem_pattern=1", "memory.enable_memory_arena_shrinkage=gpu:0;cpu:0")
	s, err := readSettings(spec, map[string]string{"enable_mem_pattern": "0", "intra_op_thread_count": "3"})
	if err != nil {
		t.Fatal(err)
	}
	if s.session.NoMemoryPattern || s.intraOpThreads != 3 || s.session.Optimization != ort.OptimizeBasic ||
		s.runConfig["memory.enable_memory_arena_shrinkage"] != "cpu:0" {
		t.Errorf("got %+v", s)
	}
}

func TestSettingsAreRefusedOrWarnedAbout(t *testing.T) {
	for parameter, want := range map[string]string{
		"intra_op_thread_count=-1": "parameter 'intra_op_thread_count' is '-1': expected a number of threads",
		"execution_mode=parallel":  "parameter 'execution_mode' is 'parallel': expected 0 or 1",
	} {
		if _, err := readSettings(specWith(t, new(bytes.Buffer), "", parameter), map[string]string{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", parameter, err, want)
		}
	}

	var log bytes.Buffer
	text := `optimization { graph { level: 7 } execution_accelerators { gpu_execution_accelerator { name: "tensorrt" } } }`
	if _, err := readSettings(specWith(t, &log, text, "cudnn_conv_algo_search=0"), map[string]string{}); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"graph.level", "tensorrt", "cudnn_conv_algo_search"} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("no warning names %s:\n%s", want, &log)
		}
	}
}
