package llamacpp

import (
	"log/slog"
	"reflect"
	"strings"
	"testing"

	"neso/internal/backend/kit"
	"neso/internal/backend/llamacpp/generator"
	"neso/internal/infer"
)

func TestParametersOverrideTheServersDefaults(t *testing.T) {
	b := withSettings(map[string]string{"max_sequences": "4", "context_length": "64", copyLimitKey: "1MiB", "quantization": "q8_0"})
	got, err := b.readSettings(newSpec(t,
		"context_length", " 128 ", "kv_cache_tokens", "256", "kv_cache_type", "Q8_0", "prefill_chunk", "32",
		"repack", "First", "pooling", "mean", "quantization", "none", copyLimitKey, "0"))
	want := &settings{maxRequests: 1024, copyLimit: 1 << 20, generator: generator.Options{
		Threads: 6, MaxSequences: 4, ContextLength: 128, CacheTokens: 256, CacheType: "q8_0", PrefillChunk: 32,
		Repack: generator.RepackFirst, Pooling: "mean",
	}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadSettings(t *testing.T) {
	for _, c := range []struct{ key, value, want string }{
		{"context_length", "4k", "'context_length' is '4k': expected a whole number"},
		{"max_sequences", "129", "up to 128"},
		{"threads", "-1", "expected a whole number"},
		{"kv_cache_type", "fp8", "expected one of "},
		{"repack", "true", "first, later, never"},
		{"quantization", "awq", "Q4_K_M"},
	} {
		_, err := withSettings(nil).readSettings(newSpec(t, c.key, c.value))
		if infer.CodeOf(err) != infer.InvalidArgument || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v", c.key, err)
		}
	}
	_, err := withSettings(map[string]string{copyLimitKey: "big"}).readSettings(newSpec(t))
	if err == nil || !strings.Contains(err.Error(), "--backend-config=llamacpp,snapshot_copy_limit is 'big'") {
		t.Errorf("got %v", err)
	}
}

func TestIdleSettingsAreWarnedOf(t *testing.T) {
	var log strings.Builder
	spec := newSpec(t, "max_model_len", "1", "max_sequence", "1", "quantization", "Q8_0", copyLimitKey, "0", "threads", "1", "neso.pin", "true")
	spec.Log = slog.New(slog.NewTextHandler(&log, nil))
	warnOfIdleSettings(spec, false)
	New(kit.Options{Settings: map[string]string{"thread": "1", copyLimitKey: "0"}, Log: spec.Log})
	want := []string{"did you mean context_length?", "did you mean max_sequences?", "only a checkpoint is quantized", "it is the server's", "did you mean threads?"}
	lines := strings.Split(strings.TrimSpace(log.String()), "\n")
	for i, line := range lines {
		if len(lines) != len(want) || !strings.Contains(line, want[i]) {
			t.Fatalf("got %s", log.String())
		}
	}
}
