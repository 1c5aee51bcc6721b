package hostcalls

import (
	"context"
	"strings"

	"neso/internal/infer"
	"neso/internal/worker"
)

// The calls for model control.
const (
	LoadModel    = "load_model"     // Load
	UnloadModel  = "unload_model"   // Unload
	IsModelReady = "is_model_ready" // Model; returns a bool
)

// A Load has the parameters of the protocol's call.
type Load struct {
	Name, Config string
	// Files has keys such as "file:1/model.onnx".
	Files map[string][]byte
}

// An Unload has the parameters of the protocol's call.
type Unload struct {
	Name       string
	Dependents bool
}

// A Model names a version as clients do.
type Model struct{ Name, Version string }

// Control serves those calls. Outside a server, where host is nil, there are none.
func Control(host infer.Host) worker.Methods {
	if host == nil {
		return nil
	}
	c := control{host}
	return worker.Methods{LoadModel: worker.Handle(c.load), UnloadModel: worker.Handle(c.unload), IsModelReady: worker.Handle(c.isReady)}
}

type control struct{ host infer.Host }

func (c control) load(ctx context.Context, args Load) (any, error) {
	override := infer.Override{Config: args.Config}
	for key, content := range args.Files {
		path, ok := strings.CutPrefix(key, "file:")
		if !ok {
			return nil, infer.Invalidf("the key %s in files should read 'file:VERSION/NAME'", infer.Quote(key))
		}
		if override.Files == nil {
			override.Files = map[string][]byte{}
		}
		override.Files[path] = content
	}
	return nil, c.host.Load(ctx, args.Name, override)
}

func (c control) unload(ctx context.Context, args Unload) (any, error) {
	return nil, c.host.Unload(ctx, args.Name, args.Dependents)
}

func (c control) isReady(_ context.Context, args Model) (any, error) {
	version, err := infer.ParseVersion(args.Version)
	if err != nil {
		return nil, err
	}
	ready, err := c.host.ModelReady(args.Name, version)
	if infer.CodeOf(err) == infer.NotFound {
		return false, nil // models ask this before they load one
	}
	return ready, err
}
