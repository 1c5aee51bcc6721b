// Package grpcapi serves the KServe v2 protocol over gRPC, with Triton's
// extensions, the standard health service and reflection.
package grpcapi

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"runtime/debug"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"neso/internal/api"
	"neso/internal/pb"
)

var errShuttingDown = status.Error(codes.Unavailable, "the server is shutting down; open a new stream and resend what was not answered")

// A Server translates gRPC calls into calls on an api.Server.
type Server struct {
	engine api.Server
	log    *slog.Logger
	grpc   *grpc.Server
	// stopping ends when Shutdown is called.
	stopping context.Context
	stop     context.CancelFunc
}

// New returns a server for engine. The caller must call Shutdown.
func New(engine api.Server, opts Options) *Server {
	s := &Server{engine: engine, log: cmp.Or(opts.Log, slog.Default())}
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.grpc = grpc.NewServer(append(opts.transport(), grpc.UnaryInterceptor(s.guardUnary), grpc.StreamInterceptor(s.guardStream))...)
	s.grpc.RegisterService(s.inferenceService(), control{engine: engine})
	grpc_health_v1.RegisterHealthServer(s.grpc, health{engine: engine})
	reflection.Register(s.grpc)
	return s
}

// inferenceService is the generated service with our own handlers for inference.
// A generated unary handler returns its reply before gRPC has copied it, which
// leaves no moment to release the outputs; one that sends the reply itself does.
// It also passes by the interceptors.
func (s *Server) inferenceService() *grpc.ServiceDesc {
	service := pb.GRPCInferenceService_ServiceDesc
	service.Methods = slices.DeleteFunc(slices.Clone(service.Methods), func(m grpc.MethodDesc) bool {
		return m.MethodName == "ModelInfer"
	})
	service.Streams = []grpc.StreamDesc{
		{StreamName: "ModelInfer", Handler: s.modelInfer},
		{StreamName: "ModelStreamInfer", Handler: s.modelStreamInfer, ClientStreams: true, ServerStreams: true},
	}
	return &service
}

// Serve answers calls until Shutdown, and then returns nil.
func (s *Server) Serve(listener net.Listener) error {
	if err := s.grpc.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// Shutdown stops accepting calls and waits for the accepted requests to be
// answered. If ctx ends first, it closes every connection and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.stop()
	drained := make(chan struct{})
	go func() {
		s.grpc.GracefulStop()
		close(drained)
	}()
	select {
	case <-drained:
		return nil
	case <-ctx.Done():
		s.grpc.Stop()
		return ctx.Err()
	}
}

// guardUnary gives a handler's error or panic its status.
func (s *Server) guardUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	defer s.survive(info.FullMethod, &err)
	if reply, err = handler(ctx, request); err != nil {
		return nil, statusOf(err)
	}
	return reply, nil
}

// guardStream ends health and reflection streams at shutdown, since clients keep
// them open with nothing at stake. An inference stream has work to finish first.
func (s *Server) guardStream(service any, rpc grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	run := func() (err error) {
		defer s.survive(info.FullMethod, &err)
		return handler(service, rpc)
	}
	if info.FullMethod == pb.GRPCInferenceService_ModelStreamInfer_FullMethodName {
		return run()
	}
	done := make(chan error, 1)
	go func() { done <- run() }()
	select {
	case err := <-done:
		return err
	case <-s.stopping.Done():
		return errShuttingDown // which cancels the stream, and so ends the handler
	}
}

// survive, when deferred, turns a panic into the failure of one call.
func (s *Server) survive(method string, err *error) {
	if cause := recover(); cause != nil {
		s.log.Error("gRPC handler panicked", "method", method, "panic", cause, "stack", string(debug.Stack()))
		*err = status.Error(codes.Internal, "the server hit a bug while handling this call; its log has the details")
	}
}
