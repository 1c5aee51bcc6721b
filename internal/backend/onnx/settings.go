package onnx

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"neso/internal/backend"
	"neso/internal/backend/kit"
	"neso/internal/config"
	"neso/internal/cpu"
	"neso/internal/infer"
	"neso/internal/native/ort"
)

// settings are what a model's configuration asks of the runtime.
type settings struct {
	session   ort.SessionOptions
	runConfig map[string]string
	// As asked for; takeThreads decides what the session gets. Zero is the default.
	intraOpThreads, interOpThreads int
	parallel                       bool
	// isolate is the server's default for neso.isolate, if it has one.
	isolate *bool
}

type setter func(s *settings, key, value string) error

// parameters are the keys that a model's parameters and --backend-config may set.
var parameters = map[string]setter{
	"intra_op_thread_count": count(func(s *settings, n int) { s.intraOpThreads = n }),
	"inter_op_thread_count": count(func(s *settings, n int) { s.interOpThreads = n }),
	"execution_mode":        flag(func(s *settings, on bool) { s.parallel = on }),
	"enable_mem_arena":      flag(func(s *settings, on bool) { s.session.NoArena = !on }),
	"enable_mem_pattern":    flag(func(s *settings, on bool) { s.session.NoMemoryPattern = !on }),

	ort.ShrinkKey: setArenaShrinkage,

	config.OwnPrefix + "isolate": flag(func(s *settings, on bool) { s.isolate = &on }),

	"session.use_device_allocator_for_initializers": sessionFlag,
	"session.intra_op.allow_spinning":               sessionFlag,
	"session.inter_op.allow_spinning":               sessionFlag,
	"session.force_spinning_stop":                   sessionFlag,
}

func count(set func(*settings, int)) setter {
	return func(s *settings, _, value string) error {
		n, err := kit.ParseThreads(value)
		set(s, n)
		return err
	}
}

func flag(set func(*settings, bool)) setter {
	return func(s *settings, _, value string) error {
		switch strings.ToLower(value) {
		case "1", "true", "on":
			set(s, true)
		case "0", "false", "off":
			set(s, false)
		default:
			return errors.New("expected 0 or 1")
		}
		return nil
	}
}

func sessionFlag(s *settings, key, value string) error {
	return flag(func(s *settings, on bool) {
		s.session.Config[key] = map[bool]string{false: "0", true: "1"}[on]
	})(s, key, value)
}

// setArenaShrinkage keeps the CPU from a list such as "cpu:0;gpu:0". The runtime
// would fail every run that named an arena which the session does not have.
func setArenaShrinkage(s *settings, key, value string) error {
	delete(s.runConfig, key)
	for device := range strings.SplitSeq(value, ";") {
		switch {
		case device == "cpu" || device == "cpu:0":
			s.runConfig[key] = "cpu:0"
		case device != "" && !strings.HasPrefix(device, "gpu"):
			return errors.New("expected a list of devices, such as 'cpu:0'")
		}
	}
	return nil
}

// whyIdle is empty for a --backend-config key that is honoured.
func whyIdle(key string) string {
	switch {
	case parameters[key] != nil:
		return ""
	case key == "enable-global-threadpool":
		return "ONNX models share one pool of --threads, unless they set intra_op_thread_count"
	default:
		return unknownKey
	}
}

const unknownKey = "the onnxruntime backend does not know it"

func readSettings(spec backend.Spec, defaults map[string]string) (*settings, error) {
	s := &settings{runConfig: map[string]string{}, session: ort.SessionOptions{
		Name: spec.Name,
		// A session's own pool may spin between operators, but not between runs.
		Config: map[string]string{"session.force_spinning_stop": "1"},
	}}
	values := kit.Parameters(spec, defaults)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		set, known := parameters[key]
		if !known {
			kit.WarnIdle(spec.Log, key, unknownKey)
		} else if err := set(s, key, strings.TrimSpace(values[key])); err != nil {
			return nil, kit.BadParameter(key, values[key], err)
		}
	}
	s.warnOfIdleKeys(values, spec.Log)
	if s.session.NoArena {
		clear(s.runConfig) // there is no arena to shrink
	}
	s.readOptimization(spec)
	return s, s.findOperatorLibraries(spec)
}

// warnOfIdleKeys names the parameters that are for a pool which the model lacks.
func (s *settings) warnOfIdleKeys(values map[string]string, log *slog.Logger) {
	warn := func(key, reason string) {
		if _, set := values[key]; set {
			kit.WarnIdle(log, key, reason)
		}
	}
	if !s.parallel {
		const reason = "branches run in parallel only with execution_mode 1"
		if s.interOpThreads > 1 {
			warn("inter_op_thread_count", reason)
		}
		warn("session.inter_op.allow_spinning", reason)
	}
	if !s.parallel && s.intraOpThreads == 0 {
		const reason = "the shared pool never spins; set intra_op_thread_count for a pool of the model's own"
		warn("session.intra_op.allow_spinning", reason)
		warn("session.force_spinning_stop", reason)
	}
}

func (s *settings) readOptimization(spec backend.Spec) {
	optimization := spec.Config.GetOptimization()
	switch level := optimization.GetGraph().GetLevel(); level {
	case 0:
	case -1:
		s.session.Optimization = ort.OptimizeBasic
	case 1:
		s.session.Optimization = ort.OptimizeExtended
	case 2:
		s.session.Optimization = ort.OptimizeNothing
	default:
		spec.Log.Warn("optimization.graph.level has no effect: use 0 (all), 1 (extended), -1 (basic) or 2 (none)", "value", level)
	}
	accelerators := optimization.GetExecutionAccelerators()
	for _, accelerator := range slices.Concat(accelerators.GetCpuExecutionAccelerator(), accelerators.GetGpuExecutionAccelerator()) {
		spec.Log.Warn("an execution accelerator has no effect: the model runs on ONNX Runtime's CPU kernels", "accelerator", accelerator.GetName())
	}
}

// findOperatorLibraries looks beside the model first, and leaves other names to
// the system's loader.
func (s *settings) findOperatorLibraries(spec backend.Spec) error {
	for _, name := range spec.Config.GetModelOperations().GetOpLibraryFilename() {
		if !filepath.IsAbs(name) && !filepath.IsLocal(name) {
			return fmt.Errorf("op_library_filename %s leads out of the model's folder; give an absolute path", infer.Quote(name))
		}
		for _, dir := range []string{spec.VersionDir, spec.Dir} {
			if _, err := os.Stat(filepath.Join(dir, name)); err == nil && !filepath.IsAbs(name) {
				name = filepath.Join(dir, name)
				break
			}
		}
		s.session.CustomOpLibraries = append(s.session.CustomOpLibraries, name)
	}
	return nil
}

// pools returns the sizes that the model asks for. An intra of 0 is the shared pool.
func (s *settings) pools(budget int) (intra, inter int) {
	if !s.parallel {
		return s.intraOpThreads, 1
	}
	intra = max(s.intraOpThreads, 1)
	return intra, cmp.Or(s.interOpThreads, max(1, budget-intra+1))
}

// takeThreads gives the session pools of its own if it asks for them and the
// budget has room. Otherwise it uses the shared pool, which spans the budget.
func (s *settings) takeThreads(budget *cpu.Budget, spec backend.Spec) (release func()) {
	intra, inter := s.pools(budget.Threads())
	if intra == 0 || intra > 1 && intra == budget.Threads() && inter == 1 && !s.spins() {
		return func() {}
	}
	release, ok := budget.Reserve(spec.Name, intra-1+inter-1)
	if !ok {
		spec.Log.Warn("the thread budget has no room for the pools that the model asks for, so it uses the shared pool; lower its thread counts or raise --threads",
			"intra_op_thread_count", intra, "inter_op_thread_count", inter, "threads", budget.Threads())
		return func() {}
	}
	s.session.IntraOpThreads, s.session.InterOpThreads = intra, inter
	return release
}

// spins reports whether the model asks for spinning, which the shared pool does not do.
func (s *settings) spins() bool {
	return s.session.Config["session.intra_op.allow_spinning"] == "1" || s.session.Config["session.force_spinning_stop"] == "0"
}
