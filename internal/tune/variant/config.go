package variant

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"neso/internal/config"
	"neso/internal/pb"
)

const (
	onnxBackend       = "onnxruntime"
	openVINOBackend   = "openvino"
	pytorchBackend    = "pytorch"
	tensorflowBackend = "tensorflow"
)

type accelerator = pb.ModelOptimizationPolicy_ExecutionAccelerators_Accelerator

func isOnGPU(cfg *pb.ModelConfig) bool {
	return slices.ContainsFunc(cfg.GetInstanceGroup(), func(g *pb.ModelInstanceGroup) bool {
		return g.GetKind() == pb.ModelInstanceGroup_KIND_GPU
	})
}

func gpuAccelerators(cfg *pb.ModelConfig) []*accelerator {
	return cfg.GetOptimization().GetExecutionAccelerators().GetGpuExecutionAccelerator()
}

func isTensorRT(a *accelerator) bool { return a.GetName() == "tensorrt" }

// configFor returns the configuration of a variant whose model is in file. It leaves nothing
// that clients see to auto-complete, which each backend does in its own way, and it names its
// backend and file, as the original's file may come to lie beside it.
func configFor(format Format, base source, file string) *pb.ModelConfig {
	cfg, served := proto.CloneOf(base.written), proto.CloneOf(base.served)
	cfg.MaxBatchSize, cfg.Input, cfg.Output = served.GetMaxBatchSize(), served.GetInput(), served.GetOutput()
	if cfg.GetSchedulingChoice() == nil && served.GetDynamicBatching() != nil {
		cfg.SchedulingChoice = &pb.ModelConfig_DynamicBatching{DynamicBatching: &pb.ModelDynamicBatching{}}
	}
	cfg.Backend, cfg.DefaultModelFilename = onnxBackend, file
	if format == OpenVINO {
		cfg.Backend = openVINOBackend
	}
	if cfg.GetBackend() != served.GetBackend() {
		dropBackendSettings(cfg)
	}
	pinDevices(cfg, served)
	switch format {
	case TensorRT:
		addTensorRT(cfg, "FP32")
	case TensorRTFP16:
		addTensorRT(cfg, "FP16")
	default:
	}
	return cfg
}

func dropBackendSettings(cfg *pb.ModelConfig) {
	cfg.Platform, cfg.Runtime, cfg.Optimization = "", "", nil
	maps.DeleteFunc(cfg.GetParameters(), func(key string, _ *pb.ModelParameter) bool {
		return !strings.HasPrefix(key, config.OwnPrefix)
	})
}

// pinDevices keeps the model where it is served, since what KIND_AUTO and KIND_MODEL
// mean depends on the backend and on which of its builds are installed.
func pinDevices(cfg, served *pb.ModelConfig) {
	kind := pb.ModelInstanceGroup_KIND_CPU
	if isOnGPU(served) {
		kind = pb.ModelInstanceGroup_KIND_GPU
	}
	if len(cfg.GetInstanceGroup()) == 0 {
		cfg.InstanceGroup = []*pb.ModelInstanceGroup{{}}
	}
	for _, group := range cfg.GetInstanceGroup() {
		if group.GetKind() == pb.ModelInstanceGroup_KIND_AUTO || group.GetKind() == pb.ModelInstanceGroup_KIND_MODEL {
			group.Kind = kind
		}
		if group.GetKind() == pb.ModelInstanceGroup_KIND_CPU {
			group.Gpus = nil
		}
	}
}

func addTensorRT(cfg *pb.ModelConfig, precision string) {
	tensorRT := &accelerator{Name: "tensorrt", Parameters: map[string]string{"precision_mode": precision}}
	proto.Merge(cfg, &pb.ModelConfig{Optimization: &pb.ModelOptimizationPolicy{
		ExecutionAccelerators: &pb.ModelOptimizationPolicy_ExecutionAccelerators{GpuExecutionAccelerator: []*accelerator{tensorRT}},
	}})
}
