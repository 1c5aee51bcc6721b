package openvino

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"neso/internal/backend"
	"neso/internal/backend/kit"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/spelling"
)

// extensionParameter names a library to load, and so is as good as code.
const extensionParameter = "CPU_EXTENSION_PATH"

// settings are what a model's parameters ask for. Zero values are the defaults.
type settings struct {
	threads int
	// streams is a number, or else anyStreams if OpenVINO is to choose.
	streams    int
	throughput bool
	bf16       bool
	extension  string
	fitting
	// isolate is the server's default for neso.isolate, if it has one.
	isolate *bool
}

const anyStreams = -1

// A setter returns an idle error for a value that is sound but changes nothing.
type setter func(s *settings, value string) error

type idle string

func (reason idle) Error() string { return string(reason) }

// parameters are the keys that a model's parameters and --backend-config may set.
var parameters = map[string]setter{
	"PERFORMANCE_HINT":      setHint,
	"NUM_STREAMS":           setStreams,
	"TARGET_DEVICE":         checkDevice,
	"INFERENCE_NUM_THREADS": func(s *settings, value string) (err error) { s.threads, err = kit.ParseThreads(value); return err },
	"COMPILATION_NUM_THREADS": func(_ *settings, value string) error {
		_, err := kit.ParseThreads(value)
		return cmp.Or[error](err, idle("OpenVINO's CPU plugin has no such setting"))
	},
	"HINT_BF16":                 flag(func(s *settings, on bool) { s.bf16 = on }),
	"RESHAPE_IO_LAYERS":         flag(func(s *settings, on bool) { s.reshape = on }),
	"ENABLE_BATCH_PADDING":      flag(func(s *settings, on bool) { s.pad = on }),
	"SKIP_OV_DYNAMIC_BATCHSIZE": flag(func(s *settings, on bool) { s.fixBatch = on }),
	extensionParameter:          func(s *settings, value string) error { s.extension = value; return nil },

	config.OwnPrefix + "isolate": flag(func(s *settings, on bool) { s.isolate = &on }),
}

// renamed are keys of Triton's first OpenVINO backend, which older configurations still have.
var renamed = map[string]string{
	"CPU_THREADS_NUM": "INFERENCE_NUM_THREADS", "CPU_THROUGHPUT_STREAMS": "NUM_STREAMS",
	"ENFORCE_BF16": "HINT_BF16", "SKIP_DYNAMIC_BATCHSIZE": "SKIP_OV_DYNAMIC_BATCHSIZE",
}

const unknownKey = "the openvino backend does not know it"

func unknown(key string) idle {
	if name := renamed[key]; name != "" {
		return idle("it is now named " + name)
	}
	reason := unknownKey
	if meant := spelling.Nearest(key, slices.Sorted(maps.Keys(parameters))); meant != "" {
		reason += "; did you mean " + meant + "?"
	}
	return idle(reason)
}

func flag(set func(*settings, bool)) setter {
	return func(s *settings, value string) error {
		switch strings.ToUpper(value) {
		case "YES", "TRUE", "ON", "1":
			set(s, true)
		case "NO", "FALSE", "OFF", "0":
			set(s, false)
		default:
			return errors.New("expected YES or NO")
		}
		return nil
	}
}

func setHint(s *settings, value string) error {
	switch strings.ToUpper(value) {
	case "LATENCY":
	case "THROUGHPUT", "CUMULATIVE_THROUGHPUT": // the same thing, on one device
		s.throughput = true
	default:
		return errors.New("expected LATENCY, THROUGHPUT or CUMULATIVE_THROUGHPUT")
	}
	return nil
}

func setStreams(s *settings, value string) error {
	switch n, err := strconv.ParseUint(value, 10, 16); {
	case err == nil:
		s.streams = int(n)
	case strings.EqualFold(value, "AUTO"):
		s.streams = anyStreams
	case strings.EqualFold(value, "NUMA"):
		return idle("streams are not pinned to NUMA nodes; give a number, or run a server on each node")
	default:
		return errors.New("expected a number of streams, AUTO or NUMA")
	}
	return nil
}

func checkDevice(_ *settings, value string) error {
	switch strings.ToUpper(value) {
	case "CPU":
		return nil
	case "AUTO":
		return idle("the CPU is the only device that Neso gives OpenVINO")
	default:
		return errors.New("OpenVINO models run only on the CPU here; set it to CPU")
	}
}

// whyIdle is empty for a --backend-config key that is honoured.
func whyIdle(key string) string {
	if parameters[key] == nil {
		return unknownKey
	}
	return ""
}

func readSettings(spec backend.Spec, defaults map[string]string) (*settings, error) {
	values := kit.Parameters(spec, defaults)
	s := &settings{}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		var err error
		if set := parameters[key]; set == nil {
			err = unknown(key)
		} else if value := strings.TrimSpace(values[key]); value != "" { // Triton takes an empty one as absent
			err = set(s, value)
		}
		if _, isIdle := errors.AsType[idle](err); isIdle {
			kit.WarnIdle(spec.Log, key, err.Error())
		} else if err != nil {
			return nil, kit.BadParameter(key, values[key], err)
		}
	}
	s.warnOfIdleFields(spec)
	return s, s.findExtension(spec)
}

func (s *settings) warnOfIdleFields(spec backend.Spec) {
	cfg := spec.Config
	if (s.pad || s.fixBatch) && cfg.GetMaxBatchSize() == 0 {
		spec.Log.Warn("ENABLE_BATCH_PADDING and SKIP_OV_DYNAMIC_BATCHSIZE have no effect unless the configuration gives max_batch_size")
	}
	if optimization := cfg.GetOptimization(); optimization.GetGraph().GetLevel() != 0 || optimization.GetExecutionAccelerators() != nil {
		spec.Log.Warn("optimization.graph and optimization.execution_accelerators have no effect on the openvino backend")
	}
	if len(cfg.GetModelOperations().GetOpLibraryFilename()) > 0 {
		spec.Log.Warn("model_operations has no effect on the openvino backend; name the library in the parameter " + extensionParameter)
	}
}

// findExtension takes a relative path from the version's folder, and then from the model's.
func (s *settings) findExtension(spec backend.Spec) error {
	if s.extension == "" {
		return nil
	}
	places := []string{s.extension}
	if !filepath.IsAbs(s.extension) {
		places = []string{filepath.Join(spec.VersionDir, s.extension), filepath.Join(spec.Dir, s.extension)}
	}
	for _, path := range places {
		if _, err := os.Stat(path); err == nil {
			s.extension = path
			return nil
		}
	}
	return infer.Invalidf("parameter '%s' is %s: there is no such file; put the library in the model's folder, or give its absolute path",
		extensionParameter, infer.Quote(s.extension))
}
