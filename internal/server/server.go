// Package server assembles the engine and its listeners, runs them and drains them.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"neso/internal/api/grpcapi"
	"neso/internal/api/httpapi"
	"neso/internal/cache"
	"neso/internal/cpu"
	"neso/internal/engine"
	"neso/internal/gpu"
	"neso/internal/llm/chat"
	"neso/internal/mirror"
	"neso/internal/observe"
	"neso/internal/overload"
	"neso/internal/trace"
)

// windDown is how long work that has been told to stop gets to do so. Native code
// may not listen, and the process does not wait for it.
const windDown = time.Second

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

// Run serves until ctx ends, and then drains. It returns nil if no accepted work
// was lost. The process should exit afterwards: a model that ignored the request to
// stop may still be running.
func Run(ctx context.Context, opts Options) error {
	began := time.Now()
	if err := probe(ctx, opts.endpoints()); err != nil {
		return err
	}
	early, err := listenAll(ctx, slices.DeleteFunc(opts.endpoints(), endpoint.opensLate))
	if err != nil {
		return err
	}
	defer closeAll(early)
	reloading, stopReloading := context.WithCancel(context.WithoutCancel(ctx))
	defer stopReloading()
	credentials, err := opts.openCredentials(reloading)
	if err != nil {
		return err
	}
	closeStores, err := opts.OpenStores(ctx, opts.Log)
	if err != nil {
		return err
	}
	defer closeStores()
	closeCache := opts.openCache()
	defer closeCache()
	flushTraces, err := opts.startTracing(ctx)
	if err != nil {
		return err
	}
	defer flushTraces()
	s := newServer(opts)
	s.secure(credentials)
	defer s.stopBackends()
	templates := chat.NewRenderer(s.Log)
	defer templates.Close()
	s.HTTP.Templates = templates
	err = await(ctx, s.engine.Start)
	if ctx.Err() != nil {
		s.Log.Info("stopped while loading")
		return nil
	}
	if err == nil {
		err = s.report(s.engine.Statuses())
	}
	if err == nil {
		err = s.chooseDefaultModel()
	}
	if err == nil {
		err = s.serve(ctx, began, early)
	}
	return errors.Join(err, s.drain(ctx))
}

type server struct {
	Options
	metrics      observe.Metrics
	engine       *engine.Engine
	limits       *overload.Limits
	credentials  credentials
	services     []service
	sharedPorts  []listener
	stopBackends func()
	// snapshotLoads is nil if snapshots are off.
	snapshotLoads func() (hits, misses uint64)
}

func newServer(opts Options) *server {
	s := &server{Options: opts}
	s.HTTP.Log, s.GRPC.Log, s.Metrics.Log = s.Log, s.Log, s.Log
	s.limits = overload.New(s.Limits, s.Log)
	s.HTTP.Limits, s.GRPC.Limits = s.limits, s.limits
	s.metrics.Register(s.limits)
	if s.Threads == 0 {
		s.Threads = cpu.Limit()
	}
	s.HTTP.Spin = min(s.Threads, cpu.Limit()) > 1
	gpu.SetMinCapability(s.MinComputeCapability)
	s.metrics.Latencies = s.Latencies
	if s.GPUMetrics {
		s.metrics.Register(gpu.NewCollector(s.Metrics.CPUInterval, s.Log))
	}
	models := &s.Engine.Models
	if models.Cache != nil {
		s.metrics.Register(models.Cache)
	}
	models.Threads, models.Metrics, models.Log = cpu.NewBudget(s.Threads), &s.metrics, s.Log
	s.stopBackends = s.openBackends(models.Threads)
	s.engine = engine.New(s.Engine)
	return s
}

// serve opens the ports that are not open yet, and returns when ctx ends or one of them fails.
func (s *server) serve(ctx context.Context, began time.Time, early []listener) error {
	listeners, err := listenAll(ctx, slices.DeleteFunc(s.endpoints(), endpoint.opensEarly))
	if err != nil {
		return err
	}
	listeners = append(listeners, early...)
	failed := make(chan error, len(listeners))
	addresses := map[Protocol]net.Addr{}
	for _, l := range listeners {
		service := s.newService(l.protocol, l.Addr())
		s.services = append(s.services, service)
		if l.ReusePort {
			s.sharedPorts = append(s.sharedPorts, l)
		}
		go func() {
			if err := service.Serve(s.encrypted(l.protocol, s.limited(l))); err != nil {
				failed <- fmt.Errorf("serving %s on %s: %w", l.protocol, l.Addr(), err)
			}
		}()
		addresses[l.protocol] = l.Addr()
		s.Log.Info("listening", "protocol", l.protocol, "address", l.Addr().String())
		s.warnIfExposed(l.protocol, l.Addr())
	}
	if url := s.ConsoleURL(addresses); url != "" {
		s.Log.Info("console", "url", url)
	}
	s.Log.Info("serving", "version", s.Engine.ServerVersion, "threads", s.Threads,
		"startup", time.Since(began).Round(100*time.Microsecond).String())
	if s.Serving != nil {
		s.Serving(addresses)
	}

	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		s.delayDrain()
		s.Log.Info("draining", "timeout", s.ExitTimeout.String())
		return nil
	}
}

// drain closes the engine before the ports, so that probes see the server live and
// not ready for as long as accepted work runs.
func (s *server) drain(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	// Even an idle engine needs a moment to unload.
	timeout := max(s.ExitTimeout, windDown)
	deadline := time.Now().Add(timeout)
	work, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	s.engine.BeginDrain()
	for _, service := range s.services {
		service.BeginDrain()
	}
	// The kernel would go on giving these their share of the port's new connections.
	closeAll(s.sharedPorts)
	err := await(work, s.engine.Close)

	// The last replies may still be on their way out, even if the time is up.
	replies, cancel := context.WithTimeout(ctx, max(time.Until(deadline), windDown))
	defer cancel()
	var closing errgroup.Group
	for _, service := range s.services {
		closing.Go(func() error { return await(replies, service.Shutdown) })
	}
	err = cmp.Or(err, closing.Wait())

	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("accepted requests or sequences did not finish in %v; raise --exit-timeout-secs to give them longer", timeout)
	}
	return err
}

// await calls f, and gives up on it if it is still running windDown after ctx ends.
func await(ctx context.Context, f func(context.Context) error) error {
	done := make(chan error, 1)
	go func() { done <- f(ctx) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(windDown):
		return ctx.Err()
	}
}
