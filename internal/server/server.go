// Package server assembles the engine and its listeners, runs them and drains them.
package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"neso/internal/cpu"
	"neso/internal/engine"
	"neso/internal/gpu"
	"neso/internal/llm/chat"
	"neso/internal/observe"
	"neso/internal/overload"
)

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
