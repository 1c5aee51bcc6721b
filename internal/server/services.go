package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"neso/internal/access"
	"neso/internal/api/grpcapi"
	"neso/internal/api/httpapi"
)

// A service speaks one protocol.
type service interface {
	// Serve returns nil after Shutdown.
	Serve(net.Listener) error
	// BeginDrain sends clients elsewhere, and goes on answering those that come.
	BeginDrain()
	// Shutdown stops accepting, finishes what was accepted, and closes by force when
	// its context ends. It fails if that cut off a reply.
	Shutdown(context.Context) error
}

func (s *server) newService(protocol Protocol, address net.Addr) service {
	models := s.guardUploads(s.engine, protocol, address)
	switch protocol {
	case HTTP, SageMaker, VertexAI:
		return s.newHTTPService(models, protocol)
	case GRPC:
		return grpcapi.New(models, s.GRPC)
	default:
		return s.newMetricsService(address)
	}
}

// limited keeps the metrics port out of the count, so that a full server can be watched.
func (s *server) limited(l listener) net.Listener {
	if l.protocol == Metrics {
		return s.limits.ListenAside(l.Listener)
	}
	return s.limits.Listen(l.Listener)
}

type metricsService struct{ http *http.Server }

func (s *server) newMetricsService(address net.Addr) metricsService {
	scrape := s.metrics.Handler(s.Metrics)
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", scrape)
	routes.Handle("GET /metrics/{$}", scrape)
	return metricsService{&http.Server{
		Handler:           httpapi.Guard(httpapi.Require(s.gate(Metrics), access.ReadMetrics, routes), address, s.HTTP.AllowedOrigins, s.HTTP.AllowedHosts),
		ReadHeaderTimeout: 10 * time.Second,
		WriteTimeout:      time.Minute,
		IdleTimeout:       5 * time.Minute,
		ErrorLog:          slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
	}}
}

func (m metricsService) Serve(l net.Listener) error {
	if err := m.http.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (metricsService) BeginDrain() {}

// Shutdown does not wait for a scrape: the models that it would describe are gone.
func (m metricsService) Shutdown(context.Context) error { return m.http.Close() }
