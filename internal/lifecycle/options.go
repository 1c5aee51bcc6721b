package lifecycle

import (
	"log/slog"
	"time"

	"neso/internal/backend"
	"neso/internal/cache"
	"neso/internal/config"
	"neso/internal/cpu"
	"neso/internal/mirror"
	"neso/internal/observe"
	"neso/internal/pb"
	"neso/internal/sched/limiter"
)

// A Mode says what decides which models are loaded.
type Mode string

// The modes. The empty one is None.
const (
	None     Mode = "none"      // all, once, at the start
	Poll     Mode = "poll"      // all, following the repositories' files
	Explicit Mode = "explicit"  // those that calls ask for
	OnDemand Mode = "on-demand" // those that requests ask for, within a budget
)

// AllModels stands for every model in Options.StartWith.
const AllModels = "*"

// Options configure a Manager.
type Options struct {
	Repositories []string
	// Stores has those of Repositories that are URLs.
	Stores map[string]*mirror.Mirror
	// Namespacing lets repositories have models of the same name.
	Namespacing bool
	// Backends is by the name that configurations use.
	Backends map[string]backend.Backend
	// OtherBackend, if set, is asked first. It returns nil to leave a model to Backends.
	OtherBackend func(cfg *pb.ModelConfig, modelDir string) backend.Backend
	// NoBackend, if set, words the error for a model that neither has a backend for.
	NoBackend func(cfg *pb.ModelConfig, modelDir string) error
	Config    config.Options
	// Threads bounds the executions that run at once.
	Threads *cpu.Budget
	// Limiter is the rate limiter, or nil if it is off.
	Limiter *limiter.Limiter
	// Cache is nil unless the server has a response cache.
	Cache *cache.Cache
	// ConfigName prefers configs/NAME.pbtxt to config.pbtxt.
	ConfigName string
	// LoadThreads models load at once, and each gets LoadRetries further tries.
	LoadThreads, LoadRetries int

	Mode Mode
	// StartWith names the models to load at the start, in Explicit and OnDemand.
	StartWith []string
	// PollInterval is the time between scans in Poll, for changes that raise no event,
	// and between listings of Stores in Poll and OnDemand.
	PollInterval time.Duration
	// In OnDemand, models sleep to keep within MemoryBudget bytes, and after
	// IdleTimeout without a request, unless they are Pinned. Zero is no limit.
	MemoryBudget int64
	IdleTimeout  time.Duration
	Pinned       []string
	// MaxParked bounds the sleeping versions that keep something so as to wake sooner.
	MaxParked int

	Metrics *observe.Metrics
	Log     *slog.Logger
}
