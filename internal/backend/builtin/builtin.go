// Package builtin lists the native backends that are in the binary.
package builtin

import (
	"slices"

	"neso/internal/backend/forest"
	"neso/internal/backend/kit"
	"neso/internal/backend/llamacpp"
	"neso/internal/backend/onnx"
	"neso/internal/backend/openvino"
	"neso/internal/config"
	"neso/internal/runtimes"
)

// Backends is the only wiring that one needs. Runtimes are listed, and files looked for, in this order.
var Backends = []*kit.Definition{
	&onnx.Definition,
	&llamacpp.Definition,
	&forest.Definition,
	&openvino.Definition,
}

// Find returns nil if no native backend has that name.
func Find(name string) *kit.Definition {
	if i := slices.IndexFunc(Backends, func(d *kit.Definition) bool { return d.Name == name }); i >= 0 {
		return Backends[i]
	}
	return nil
}

// Runtimes returns their libraries, with the builds for cards last.
func Runtimes() runtimes.Catalog {
	var forCPUs, forGPUs runtimes.Catalog
	for _, d := range Backends {
		if d.Runtime != nil {
			forCPUs = append(forCPUs, *d.Runtime)
		}
		if d.GPURuntime != nil {
			forGPUs = append(forGPUs, *d.GPURuntime)
		}
	}
	return append(forCPUs, forGPUs...)
}

// ModelFiles is for config.Options.
func ModelFiles() (files []config.ModelFile) {
	for _, d := range Backends {
		if d.File != "" {
			files = append(files, config.ModelFile{Backend: d.Name, Name: d.File})
		}
	}
	return files
}
