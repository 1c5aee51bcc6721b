package backend

import (
	"context"

	"neso/internal/config"
	"neso/internal/gpu"
	"neso/internal/pb"
)

// A GPURuntime is a native library's build for cards, which is installed apart from that
// for the CPU. With the zero value every model is on the CPU.
type GPURuntime struct {
	// Library returns its path, installing it if need be.
	Library func(context.Context) (string, error)
	// Installed reports whether Library would need no install.
	Installed func() bool
}

// Cards returns those that a configuration as written runs on with this build. With none,
// the model takes the build for the CPU.
func (r GPURuntime) Cards(cfg *pb.ModelConfig) []*gpu.Device {
	// Installed comes first, as looking for cards starts the driver.
	if r.Library == nil || config.GPUWishOf(cfg) == config.GPUIfReady && !r.Installed() {
		return nil
	}
	return config.GPUsOf(cfg)
}
