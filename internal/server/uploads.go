package server

import (
	"context"
	"io"
	"net"
	"strings"

	"neso/internal/api"
	"neso/internal/backend/openvino"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
)

// guardUploads returns the server as a listener's clients may see it. A model's
// files can run code, so only this machine may send them unless the operator allows it.
func guardUploads(server api.Server, listener net.Addr, allowed bool) api.Server {
	if address, ok := listener.(*net.TCPAddr); allowed || ok && address.IP.IsLoopback() {
		return server
	}
	return noUploads{server}
}

// noUploads loads only what the operator put in the repositories.
type noUploads struct{ api.Server }

func (noUploads) Push(_ context.Context, model string, _ int64, _ io.Reader) (int64, error) {
	return 0, errUpload(model, "a push")
}

func (s noUploads) Load(ctx context.Context, model string, override infer.Override) error {
	if len(override.Files) > 0 {
		return errUpload(model, "a load with files")
	}
	// The load parses it the same way, and reports a mistake.
	if draft, err := config.FromJSON("", override.Config); err == nil {
		if setting := codeSetting(draft.Config()); setting != "" {
			return errUpload(model, "a config that sets "+setting)
		}
	}
	return s.Server.Load(ctx, model, override)
}

// codeParameters can name a library to load or, among torch.compile's options, a compiler to run.
var codeParameters = []string{openvino.ExtensionParameter, "TORCH_COMPILE_OPTIONAL_PARAMETERS"}

// codeSetting returns the name of a setting by which cfg chooses code to run, or nothing.
func codeSetting(cfg *pb.ModelConfig) string {
	if len(cfg.GetModelOperations().GetOpLibraryFilename()) > 0 {
		return "model_operations"
	}
	for _, key := range codeParameters {
		if cfg.GetParameters()[key].GetStringValue() != "" {
			return key
		}
	}
	for _, accelerator := range cfg.GetOptimization().GetExecutionAccelerators().GetGpuExecutionAccelerator() {
		for key, value := range accelerator.GetParameters() {
			// TensorRT has trt_extra_plugin_lib_paths and trt_engine_decryption_lib_path.
			if strings.Contains(key, "_lib_path") && value != "" {
				return infer.Quote(key)
			}
		}
	}
	return ""
}

func errUpload(model, what string) error {
	return infer.Errorf(infer.Forbidden,
		"model %s: %s can run code, and this server listens beyond loopback; put the files in its repository, or start it with --allow-model-upload",
		infer.Quote(model), what)
}
