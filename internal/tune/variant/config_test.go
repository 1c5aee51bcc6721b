package variant

import (
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/proto"

	"neso/internal/config"
	"neso/internal/tune/edit"
)

func TestConfigs(t *testing.T) {
	const (
		shape    = "max_batch_size: 4" + tensors
		onnx     = `backend: "onnxruntime" default_model_filename: "f.onnx" ` + shape
		cpu, gpu = " instance_group { kind: KIND_CPU } ", " instance_group { kind: KIND_GPU } "
		kept     = `dynamic_batching { max_queue_delay_microseconds: 7 } version_policy { specific { versions: 2 } }
			parameters { key: "neso.pin" value { string_value: "a:  {\n" } }`
		threads = `parameters { key: "intra_op_thread_count" value { string_value: "1" } } optimization { graph { level: 1 } }`
		cuda    = `optimization { execution_accelerators { gpu_execution_accelerator { name: "cuda" }`
	)
	tensorRT := func(precision string) string {
		return `gpu_execution_accelerator { name: "tensorrt" parameters { key: "precision_mode" value: "` + precision + `" } } } }`
	}
	for name, c := range map[string]struct {
		format                Format
		written, served, want string
	}{
		"what auto-complete gave": {ONNX, "", servedTorch + "dynamic_batching {}" + cpu, onnx + "dynamic_batching {}" + cpu},
		"from a framework": {
			ONNX, `platform: "pytorch_libtorch" runtime: "model.py" instance_group { kind: KIND_MODEL count: 3 }` + kept + threads,
			servedTorch, onnx + kept + "instance_group { kind: KIND_CPU count: 3 }",
		},
		"OpenVINO": {
			OpenVINO, `platform: "onnxruntime_onnx"` + kept + threads, servedONNX,
			`backend: "openvino" default_model_filename: "f.onnx"` + shape + kept + cpu,
		},
		"INT8 keeps the backend's settings": {INT8, threads, servedONNX, onnx + threads + cpu},
		"FP16 stays on its card":            {FP16, "instance_group { gpus: 1 }", servedONNX + gpu, onnx + "instance_group { kind: KIND_GPU gpus: 1 }"},
		"TensorRT":                          {TensorRT, cuda + "}}", servedONNX + gpu, onnx + gpu + cuda + tensorRT("FP32")},
		"TensorRT in FP16":                  {TensorRTFP16, "", servedONNX + gpu, onnx + gpu + "optimization { execution_accelerators {" + tensorRT("FP16")},
	} {
		t.Run(name, func(t *testing.T) {
			text, err := edit.Rewrite([]byte(c.written), configFor(c.format, source{written: parse(t, c.written), served: parse(t, c.served)}, "f.onnx"))
			must(t, err)
			dir := t.TempDir()
			must(t, os.WriteFile(filepath.Join(dir, "config.pbtxt"), text, 0o644))
			draft, err := config.Load(dir, "")
			must(t, err)
			if !proto.Equal(draft.Config(), parse(t, c.want)) {
				t.Errorf("got\n%s\nwant\n%s", text, c.want)
			}
		})
	}
}
