package grpcapi

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"neso/internal/access"
	"neso/internal/overload"
)

// pushbackKey is the trailer that tells a client's retry policy how long to wait.
const pushbackKey = "grpc-retry-pushback-ms"

// refusal is statusOf for an error that may be a limit's.
func refusal(ctx context.Context, err error) error {
	if overload.IsRefusal(err) {
		// This fails only if the call has ended.
		_ = grpc.SetTrailer(ctx, metadata.Pairs(pushbackKey, strconv.FormatInt(overload.RetryAfter.Milliseconds(), 10)))
	}
	return statusOf(err)
}

// enter counts a call that is no health check, or returns the status that refuses it.
func (s *Server) enter(ctx context.Context, hold *overload.Hold, mayContinueSequence bool) error {
	if client, ok := peer.FromContext(ctx); ok && overload.Surplus(client.LocalAddr) {
		return refusal(ctx, s.limits.RefuseConnection())
	}
	if err := hold.OpenStream(mayContinueSequence); err != nil {
		return refusal(ctx, err)
	}
	return nil
}

// A meteredServer puts the limits on the unary methods of the services that it is given.
// An interceptor would run too late, with the message read.
type meteredServer struct {
	*grpc.Server
	server *Server
}

func (m meteredServer) RegisterService(service *grpc.ServiceDesc, implementation any) {
	metered := *service
	metered.Methods = slices.Clone(service.Methods)
	for i, method := range service.Methods {
		probe := actionOf("/"+service.ServiceName+"/"+method.MethodName) == access.Probe
		metered.Methods[i].Handler = m.server.meterUnary(method.Handler, probe)
	}
	m.Server.RegisterService(&metered, implementation)
}

func (s *Server) meterUnary(handler grpc.MethodHandler, probe bool) grpc.MethodHandler {
	return func(service any, ctx context.Context, _ func(any) error, interceptor grpc.UnaryServerInterceptor) (any, error) {
		in := &intake{hold: s.limits.Hold(), probe: probe}
		defer in.hold.Release()
		if !probe {
			if err := s.enter(ctx, &in.hold, false); err != nil {
				return nil, err
			}
		}
		return handler(service, ctx, func(message any) error { return s.receiveOnly(ctx, in, message) }, interceptor)
	}
}

// meterStream is the outermost stream interceptor, so that the others see its RecvMsg.
func (s *Server) meterStream(service any, rpc grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	hold := s.limits.Hold()
	defer hold.Release()
	probe := actionOf(info.FullMethod) == access.Probe
	if !probe {
		if err := s.enter(rpc.Context(), &hold, false); err != nil {
			return err
		}
	}
	return s.guardStream(service, meteredStream{rpc, s, probe}, info, handler)
}

type meteredStream struct {
	grpc.ServerStream
	server *Server
	probe  bool
}

// RecvMsg leaves an inference request's hold for the caller to release.
func (m meteredStream) RecvMsg(message any) error {
	if request, ok := message.(*inferMessage); ok {
		request.hold = m.server.limits.Hold()
		return m.server.receive(m.Context(), &request.intake, message, false)
	}
	in := &intake{hold: m.server.limits.Hold(), probe: m.probe}
	defer in.hold.Release()
	return m.server.receive(m.Context(), in, message, false)
}

// watchReader runs until ctx ends. If replies wait, none is read and others need their
// memory, it closes the connection: gRPC would queue the end of one stream behind its data.
func (s *Server) watchReader(ctx context.Context, written *atomic.Uint64, waiting func() bool) {
	ticks := time.NewTicker(s.limits.ClientTimeout)
	defer ticks.Stop()
	for {
		before, waited := written.Load(), waiting()
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
		}
		if waited && waiting() && written.Load() == before && s.limits.Tight() {
			if client, ok := peer.FromContext(ctx); ok {
				s.limits.Drop(client.LocalAddr, client.Addr)
			}
			return
		}
	}
}
