package server

import (
	"io"
	"log/slog"
	"net"
	"time"

	"neso/internal/api/grpcapi"
	"neso/internal/api/httpapi"
	"neso/internal/cache"
	"neso/internal/engine"
	"neso/internal/mirror"
	"neso/internal/observe"
	"neso/internal/overload"
	"neso/internal/trace"
)

// Options is everything about a server. Run fills in the logs, metrics and backends
// of the parts.
type Options struct {
	Engine engine.Options
	// ExitOnError makes a model that fails at start fatal.
	ExitOnError bool
	// ExitTimeout bounds the drain.
	ExitTimeout time.Duration
	// DrainDelay is how long new requests are still served before the drain.
	DrainDelay time.Duration

	// Threads is the budget of all models together. Zero means the CPU limit.
	Threads int
	BackendOptions
	Cache cache.Options
	// Downloads is for the repositories that are URLs.
	Downloads mirror.Options
	// AllowUploads takes models' files on listeners other than loopback.
	AllowUploads bool
	Security     Security

	HTTPEndpoint, GRPCEndpoint, MetricsEndpoint Endpoint
	Limits                                      overload.Options

	// NoConsole leaves the web page off the HTTP port.
	NoConsole bool

	Platforms Platforms

	HTTP    httpapi.Options
	GRPC    grpcapi.Options
	Metrics observe.ScrapeOptions
	// Latencies chooses the forms of Triton's latency metrics.
	Latencies observe.LatencyOptions
	// GPUMetrics adds the cards to a scrape, which asks them at most once in Metrics.CPUInterval.
	GPUMetrics bool
	// MinComputeCapability hides older cards.
	MinComputeCapability float64

	Trace trace.Config

	Log *slog.Logger
	// Logging, if set, lets clients change Log's levels.
	Logging *observe.LogControl
	// Table receives the table of models. If it is nil, each row is a log record.
	Table io.Writer
	// Serving, if set, is called once requests are taken, with the address of each
	// protocol that is on.
	Serving func(map[Protocol]net.Addr)
}
