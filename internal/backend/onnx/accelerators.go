package onnx

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"neso/internal/backend"
	"neso/internal/backend/kit"
	"neso/internal/infer"
	"neso/internal/native/ort"
	"neso/internal/pb"
	"neso/internal/spelling"
)

// gpuSettings are settings with what a configuration asks of the providers.
type gpuSettings struct {
	*settings
	// cuda and tensorRT are the providers' options. tensorRT is nil unless it is asked for.
	cuda, tensorRT map[string]string
	// profile is the further options that the configuration's shapes give, if they are bounded.
	profile map[string]string
	// whyNoEngines is set if the options keep TensorRT's engines out of a snapshot.
	whyNoEngines string
	shrinksCard  bool
}

// A translation turns one of Triton's settings into a provider's options. Its error says what it expected.
type translation func(options map[string]string, value string) error

func renamed(option string) translation {
	return func(options map[string]string, value string) error {
		options[option] = value
		return nil
	}
}

func bytesIn(option string) translation {
	return func(options map[string]string, value string) error {
		if _, err := strconv.ParseUint(value, 10, 64); err != nil {
			return errors.New("expected a number of bytes")
		}
		options[option] = value
		return nil
	}
}

// oneOf takes the name of a choice, or its number.
func oneOf(option string, names ...string) translation {
	return func(options map[string]string, value string) error {
		for i, name := range names {
			if value == strconv.Itoa(i) || strings.EqualFold(value, name) {
				options[option] = name
				return nil
			}
		}
		return fmt.Errorf("expected one of %s, or its number from 0", strings.Join(names, ", "))
	}
}

// cudaKeys may be a model's parameters too. The accelerator's other keys go to the provider as
// they are, and it refuses those that it does not know.
var cudaKeys = map[string]translation{
	"cudnn_conv_algo_search":    oneOf("cudnn_conv_algo_search", "EXHAUSTIVE", "HEURISTIC", "DEFAULT"),
	"arena_extend_strategy":     oneOf("arena_extend_strategy", "kNextPowerOfTwo", "kSameAsRequested"),
	"do_copy_in_default_stream": oneOf("do_copy_in_default_stream", "false", "true"),
	"gpu_mem_limit":             bytesIn("gpu_mem_limit"),
}

// tensorRTKeys are those that the provider names otherwise. Its own begin with trt_.
var tensorRTKeys = map[string]translation{
	"max_workspace_size_bytes":          bytesIn("trt_max_workspace_size"),
	"int8_calibration_table_name":       renamed("trt_int8_calibration_table_name"),
	"int8_use_native_calibration_table": oneOf("trt_int8_use_native_calibration_table", "false", "true"),
	cacheEnable:                         oneOf(cacheEnable, "false", "true"),
	"precision_mode": func(options map[string]string, value string) error {
		switch mode := strings.ToLower(value); mode {
		case "fp32":
		case "fp16", "bf16", "int8":
			options["trt_"+mode+"_enable"] = "true"
		default:
			return errors.New("expected FP32, FP16, BF16 or INT8")
		}
		return nil
	},
}

const (
	cacheEnable = "trt_engine_cache_enable"
	cachePath   = "trt_engine_cache_path"
)

// addressKeys would have a provider take a number in a configuration for a pointer.
var addressKeys = []string{
	"user_compute_stream", "has_user_compute_stream", "gpu_external_alloc", "gpu_external_free", "gpu_external_empty_cache",
	"trt_onnx_bytestream", "trt_onnx_bytestream_size", "trt_external_data_bytestream", "trt_external_data_bytestream_size",
}

// fileKeys make an engine depend on files that a snapshot's key does not cover, or put it elsewhere.
var fileKeys = []string{
	cachePath, "trt_int8_calibration_table_name", "trt_extra_plugin_lib_paths", "trt_dump_ep_context_model",
	"trt_weight_stripped_engine_enable", "trt_engine_decryption_enable",
}

func readGPUSettings(spec backend.Spec, defaults map[string]string) (*gpuSettings, error) {
	s := &gpuSettings{cuda: map[string]string{}}
	// What is read here is taken out, or readSettings would say that it has no effect.
	spec.Config = proto.CloneOf(spec.Config)
	own := spec.Config.GetParameters()
	for _, key := range slices.Sorted(maps.Keys(cudaKeys)) {
		if value, set := own[key]; set {
			if err := cudaKeys[key](s.cuda, strings.TrimSpace(value.GetStringValue())); err != nil {
				return nil, infer.Invalidf("parameter '%s' is %s: %w", key, infer.Quote(value.GetStringValue()), err)
			}
			delete(own, key)
		}
	}
	shrunk := defaults[ort.ShrinkKey]
	if value, set := own[ort.ShrinkKey]; set {
		shrunk = value.GetStringValue()
	}
	s.shrinksCard = strings.Contains(shrunk, "gpu")

	if accelerators := spec.Config.GetOptimization().GetExecutionAccelerators(); accelerators != nil {
		for _, accelerator := range accelerators.GetGpuExecutionAccelerator() {
			if err := s.readAccelerator(accelerator, spec.Log); err != nil {
				return nil, infer.Invalidf("gpu_execution_accelerator %s: %w", infer.Quote(accelerator.GetName()), err)
			}
		}
		accelerators.GpuExecutionAccelerator = nil
	}
	if s.tensorRT != nil {
		s.planEngines(spec.Config)
	}
	var err error
	s.settings, err = readSettings(spec, defaults)
	return s, err
}

func (s *gpuSettings) readAccelerator(accelerator *pb.ModelOptimizationPolicy_ExecutionAccelerators_Accelerator, log *slog.Logger) error {
	options, known, ownPrefix := s.cuda, cudaKeys, ""
	switch accelerator.GetName() {
	case "cuda":
	case "tensorrt":
		s.tensorRT = map[string]string{}
		options, known, ownPrefix = s.tensorRT, tensorRTKeys, "trt_"
	default:
		return errors.New("unknown Execution Accelerator; expected cuda or tensorrt")
	}
	given := accelerator.GetParameters()
	for _, key := range slices.Sorted(maps.Keys(given)) {
		switch value := strings.TrimSpace(given[key]); {
		case value == "" && (known[key] != nil || strings.HasPrefix(key, ownPrefix)):
			// Triton takes it for the default, and a provider would refuse it.
		case known[key] != nil:
			before, wasSet := options[key]
			if err := known[key](options, value); err != nil {
				return fmt.Errorf("parameter '%s' is %s: %w", key, infer.Quote(value), err)
			}
			if wasSet && options[key] != before {
				kit.WarnIdle(log, key, "the accelerator sets it too, and that counts; remove one")
			}
		case key == "device_id":
			return errors.New("parameter 'device_id' cannot be set; choose cards with instance_group.gpus")
		case slices.Contains(addressKeys, key):
			return fmt.Errorf("parameter '%s' is for a program that embeds the runtime; remove it", key)
		case key == "enable_cuda_graph" || key == "trt_cuda_graph_enable":
			if !isOff(value) {
				kit.WarnIdle(log, key, "a CUDA graph replays fixed addresses, and each batch has its own")
			}
		case strings.HasPrefix(key, ownPrefix):
			options[key] = value
		default:
			if meant := spelling.Nearest(key, slices.Sorted(maps.Keys(known))); meant != "" {
				return fmt.Errorf("unknown parameter %s; did you mean %s?", infer.Quote(key), meant)
			}
			return fmt.Errorf("unknown parameter %s; the provider's own options begin with %s", infer.Quote(key), ownPrefix)
		}
	}
	return nil
}

func isOff(value string) bool {
	return value == "" || value == "0" || strings.EqualFold(value, "false")
}

// planEngines decides what shapes the engines are for, and whether a snapshot keeps them.
func (s *gpuSettings) planEngines(cfg *pb.ModelConfig) {
	if !s.hasOwnProfile() {
		s.profile = profileOf(cfg)
	}
	switch i := slices.IndexFunc(fileKeys, func(key string) bool { return !isOff(s.tensorRT[key]) }); {
	case i >= 0:
		s.whyNoEngines = "its TensorRT accelerator sets " + fileKeys[i]
	case s.tensorRT[cacheEnable] == "false":
		s.whyNoEngines = "its TensorRT accelerator turns " + cacheEnable + " off"
	default:
		// Given no folder, the provider would fill the working directory.
		delete(s.tensorRT, cacheEnable)
	}
}

func (s *gpuSettings) hasOwnProfile() bool {
	return s.tensorRT[profileMin]+s.tensorRT[profileOpt]+s.tensorRT[profileMax] != ""
}

// sessionOn returns the options of a session on a card, whose TensorRT provider also gets extras.
func (s *gpuSettings) sessionOn(ordinal int, extras ...map[string]string) ort.SessionOptions {
	options := s.session
	options.Card = &ort.CardOptions{Ordinal: ordinal, CUDA: s.cuda, TensorRT: maps.Clone(s.tensorRT)}
	for _, extra := range extras {
		maps.Copy(options.Card.TensorRT, extra)
	}
	return options
}

// runConfigOn names the card's arena by its own number, whichever the configuration has.
func (s *gpuSettings) runConfigOn(ordinal int) map[string]string {
	config := maps.Clone(s.runConfig)
	if s.shrinksCard {
		config[ort.ShrinkKey] = strings.TrimPrefix(config[ort.ShrinkKey]+";gpu:"+strconv.Itoa(ordinal), ";")
	}
	return config
}
