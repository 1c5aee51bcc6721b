package kit

import (
	"context"
	"fmt"
	"sync"
	"time"

	"neso/internal/config"
	"neso/internal/gpu"
	"neso/internal/pb"
	"neso/internal/runtimes"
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

// Open opens the library of release at the path that find returns, and adds the remedy if it will not.
func Open[T any](ctx context.Context, release *runtimes.Release, find func(context.Context) (string, error), open func(path string) (*T, error)) (*T, error) {
	path, err := find(ctx)
	if err != nil {
		return nil, err
	}
	opened, err := open(path)
	if err != nil {
		return nil, fmt.Errorf("%w; name another with --runtime-library, or leave that out and run 'neso runtime install %s'", err, release.Name)
	}
	return opened, nil
}

// retryAfter spares a repository of many models as many failed installs,
// yet lets a later load find a runtime that has been installed since.
const retryAfter = 5 * time.Second

// A Lazy holds a runtime that is opened on first need. The zero value is ready.
type Lazy[T any] struct {
	mu       sync.Mutex // held while the runtime is installed and opened
	opened   *T
	failure  error
	failedAt time.Time
}

// Get returns what open returned, and calls that again only some time after a failure.
func (l *Lazy[T]) Get(ctx context.Context, open func(context.Context) (*T, error)) (*T, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.opened == nil && (l.failure == nil || time.Since(l.failedAt) > retryAfter) {
		opened, err := open(ctx)
		if err != nil && ctx.Err() != nil {
			return nil, err // the caller's doing, and not to be remembered
		}
		l.opened, l.failure, l.failedAt = opened, err, time.Now()
	}
	return l.opened, l.failure
}
