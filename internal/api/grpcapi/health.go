package grpcapi

import (
	"context"
	"time"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"neso/internal/api"
)

const watchInterval = 100 * time.Millisecond

// health serves grpc.health.v1. Like Triton, it reports the server's readiness
// whichever service is named.
type health struct {
	healthpb.UnimplementedHealthServer
	engine api.Server
}

func (h health) status() *healthpb.HealthCheckResponse {
	if h.engine.Ready() {
		return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVING}
	}
	return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_NOT_SERVING}
}

func (h health) Check(context.Context, *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	return h.status(), nil
}

func (h health) Watch(_ *healthpb.HealthCheckRequest, rpc healthpb.Health_WatchServer) error {
	ticks := time.NewTicker(watchInterval)
	defer ticks.Stop()
	for last := healthpb.HealthCheckResponse_UNKNOWN; ; {
		if now := h.status(); now.Status != last {
			last = now.Status
			if err := rpc.Send(now); err != nil {
				return err
			}
		}
		select {
		case <-ticks.C:
		case <-rpc.Context().Done():
			return status.FromContextError(rpc.Context().Err()).Err()
		}
	}
}
