package server

import (
	"context"
	"io"
	"net"

	"neso/internal/api"
	"neso/internal/backend/openvino"
	"neso/internal/config"
	"neso/internal/infer"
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
		if len(draft.Config().GetModelOperations().GetOpLibraryFilename()) > 0 {
			return errUpload(model, "a config that names libraries in model_operations")
		}
		if draft.Config().GetParameters()[openvino.ExtensionParameter].GetStringValue() != "" {
			return errUpload(model, "a config that names a library in "+openvino.ExtensionParameter)
		}
	}
	return s.Server.Load(ctx, model, override)
}

func errUpload(model, what string) error {
	return infer.Errorf(infer.Forbidden,
		"model %s: %s can run code, and this server listens beyond loopback; put the files in its repository, or start it with --allow-model-upload",
		infer.Quote(model), what)
}
