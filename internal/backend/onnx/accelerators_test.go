package onnx

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"neso/internal/infer"
	"neso/internal/native/cuda"
	"neso/internal/native/ort"
)

// pairs reads "KEY=VALUE KEY=VALUE".
func pairs(text string) map[string]string {
	all := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(pair, "=")
		all[key] = value
	}
	return all
}

func accelerator(name, parameters string) string {
	text := ""
	for key, value := range pairs(parameters) {
		text += fmt.Sprintf("parameters { key: %q value: %q }", key, value)
	}
	return fmt.Sprintf("optimization { execution_accelerators { gpu_execution_accelerator { name: %q %s } } }", name, text)
}

func TestAcceleratorsBecomeProviderOptions(t *testing.T) {
	for _, c := range []struct{ name, given, parameters, cuda, tensorRT, warning, whyNoEngines string }{
		{name: "cuda", given: "cudnn_conv_use_max_workspace=0 arena_extend_strategy=1", cuda: "cudnn_conv_use_max_workspace=0 arena_extend_strategy=kSameAsRequested"},
		{
			name: "cuda", given: "cudnn_conv_algo_search=heuristic", parameters: "cudnn_conv_algo_search=2 gpu_mem_limit=1024 do_copy_in_default_stream=0",
			cuda: "cudnn_conv_algo_search=HEURISTIC gpu_mem_limit=1024 do_copy_in_default_stream=false", warning: "sets it too",
		},
		{name: "cuda", given: "enable_cuda_graph=1", warning: "enable_cuda_graph"},
		{name: "cuda", given: "enable_cuda_graph=0"},
		{name: "tensorrt", given: "trt_engine_cache_path= int8_calibration_table_name="},
		{name: "tensorrt", given: "precision_mode=FP32 trt_engine_cache_enable=1"},
		{
			name: "tensorrt", given: "precision_mode=FP16 max_workspace_size_bytes=4294967296 trt_min_subgraph_size=5",
			tensorRT: "trt_fp16_enable=true trt_max_workspace_size=4294967296 trt_min_subgraph_size=5",
		},
		{
			name: "tensorrt", given: "precision_mode=INT8 int8_calibration_table_name=t int8_use_native_calibration_table=1", whyNoEngines: "calibration",
			tensorRT: "trt_int8_enable=true trt_int8_calibration_table_name=t trt_int8_use_native_calibration_table=true",
		},
		{name: "tensorrt", given: "trt_engine_cache_enable=True trt_engine_cache_path=/e", tensorRT: "trt_engine_cache_enable=true trt_engine_cache_path=/e", whyNoEngines: cachePath},
		{name: "tensorrt", given: "trt_engine_cache_enable=0", tensorRT: "trt_engine_cache_enable=false", whyNoEngines: "off"},
		{name: "tensorrt", given: "trt_cuda_graph_enable=true", warning: "trt_cuda_graph_enable"},
	} {
		var log bytes.Buffer
		s, err := readGPUSettings(specWith(t, &log, accelerator(c.name, c.given), strings.Fields(c.parameters)...), map[string]string{})
		if err != nil {
			t.Fatalf("%s: %v", c.given, err)
		}
		got, want := s.sessionOn(3).Card, &ort.CardOptions{Ordinal: 3, CUDA: pairs(c.cuda), TensorRT: pairs(c.tensorRT)}
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" || (got.TensorRT != nil) != (c.name == "tensorrt") {
			t.Errorf("%s: %+v\n%s", c.given, got, diff)
		}
		for text, part := range map[*string]string{new(log.String()): c.warning, &s.whyNoEngines: c.whyNoEngines} {
			if !strings.Contains(*text, part) || (*text == "") != (part == "") {
				t.Errorf("%s: got %q, want %q", c.given, *text, part)
			}
		}
	}
}

func TestBadAcceleratorsAreRefused(t *testing.T) {
	for config, want := range map[string]string{
		accelerator("openvino", ""):                            "expected cuda or tensorrt",
		accelerator("cuda", "device_id=1"):                     "instance_group.gpus",
		accelerator("cuda", "user_compute_stream=4096"):        "remove it",
		accelerator("cuda", "cudnn_conv_algo_search=3"):        "EXHAUSTIVE, HEURISTIC, DEFAULT",
		accelerator("tensorrt", "precision_mode=FP8"):          "expected FP32",
		accelerator("tensorrt", "precision_mod=FP16"):          "did you mean precision_mode",
		accelerator("tensorrt", "max_workspace_size_bytes=1G"): "number of bytes",
	} {
		if _, err := readGPUSettings(specWith(t, new(bytes.Buffer), config), map[string]string{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", config, err)
		}
	}
}

func TestShrinkageNamesTheInstancesOwnCard(t *testing.T) {
	for given, want := range map[string]string{"": "", "cpu:0": "cpu:0", "gpu:0": "gpu:2", "cpu:0;gpu:0": "cpu:0;gpu:2"} {
		s, err := readGPUSettings(specWith(t, new(bytes.Buffer), "", ort.ShrinkKey+"="+given), map[string]string{})
		if err != nil {
			t.Fatal(err)
		}
		if got := s.runConfigOn(2)[ort.ShrinkKey]; got != want {
			t.Errorf("%q: got %q", given, got)
		}
	}
}

func TestProfilesComeFromBoundedShapes(t *testing.T) {
	const image = `input { name: "x" dims: [3, 8] } `
	for config, want := range map[string]string{
		image:                       "x:3x8 x:3x8 x:3x8",
		image + "max_batch_size: 8": "x:1x3x8 x:8x3x8 x:8x3x8",
		image + "max_batch_size: 8 dynamic_batching { preferred_batch_size: [2, 4] }":    "x:1x3x8 x:4x3x8 x:8x3x8",
		image + `max_batch_size: 2 input { name: "y" dims: 1 reshape { shape: [] } }`:    "x:1x3x8,y:1 x:2x3x8,y:2 x:2x3x8,y:2",
		image + `input { name: "y" dims: -1 }`:                                           "",
		image + `max_batch_size: 2 input { name: "y" dims: 1 allow_ragged_batch: true }`: "",
		image + "sequence_batching {}":                                                   "",
		`input { name: "input:0" dims: 3 }`:                                              "",
		`input { name: "y" dims: 1 reshape { shape: [] } }`:                              "",
		"max_batch_size: 8": "",
	} {
		p := profileOf(specWith(t, new(bytes.Buffer), config).Config)
		if got := strings.TrimSpace(p[profileMin] + " " + p[profileOpt] + " " + p[profileMax]); got != want {
			t.Errorf("%s: got %q", config, got)
		}
	}
	s, err := readGPUSettings(specWith(t, new(bytes.Buffer), image+accelerator("tensorrt", profileMax+"=x:9x8")), map[string]string{})
	if err != nil || s.profile != nil {
		t.Errorf("the configuration's shapes override a profile that was given: %v", err)
	}
}

func TestACUDAFailureLosesItsPlaceInTheSource(t *testing.T) {
	const cause = "CUDA failure 35: CUDA driver version is insufficient for CUDA runtime version"
	err := &ort.Error{Message: cause + " ; GPU=-1 ; hostname=h ; file=/src/cuda_execution_provider_info.cc ; line=67 ; expr=cudaGetDeviceCount(&num_devices); "}
	if got := tidy(err).Error(); got != cause || !strings.Contains(adviseOnLoad(err), "driver") {
		t.Errorf("got %s; %s", got, adviseOnLoad(err))
	}
}

func TestAdviceOnShapesNamesAnInputThatCannotHaveAProfile(t *testing.T) {
	for name, want := range map[string]string{"x": profileMin, "onnx::Gemm_0": "'onnx::Gemm_0', so export"} {
		if got := (ports{Inputs: []ort.Port{{Name: name}}}).howToBound(); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestAFullCardIsWorthAnotherTry(t *testing.T) {
	for _, err := range []error{
		&ort.Error{Message: "Available memory of 1024 is smaller than requested bytes of 4096"},
		&ort.Error{Message: "CUDA failure 2: out of memory"},
		&ort.Error{Message: "CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED"},
		cuda.ErrOutOfMemory,
	} {
		for _, got := range []error{runError("m", err), retriedIfFull(infer.Errorf(infer.Unsupported, "%w", err))} {
			if infer.CodeOf(got) != infer.Unavailable {
				t.Errorf("%v is %v", got, infer.CodeOf(got))
			}
		}
	}
}

func TestAMissingPartOfTensorRTIsNotBlamedOnTheRuntime(t *testing.T) {
	err := &ort.Error{Message: "Failed to load library libonnxruntime_providers_tensorrt.so with error: libnvonnxparser.so.10: cannot open shared object file"}
	if got := providerError(&ort.Env{}, err).Error(); !strings.Contains(got, "LD_LIBRARY_PATH") {
		t.Errorf("got %s", got)
	}
}
