// Package grpcapi serves the KServe v2 protocol over gRPC, with Triton's
// extensions, the standard health service and reflection.
package grpcapi

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"regexp"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"neso/internal/api"
	"neso/internal/overload"
	"neso/internal/pb"
	"neso/internal/shm"
)

var errShuttingDown = status.Error(codes.Unavailable, "the server is shutting down; open a new stream and resend what was not answered")

// latecomerAge is how long a client that connects during a drain may stay.
const latecomerAge = time.Second

// A Server translates gRPC calls into calls on an api.Server.
type Server struct {
	engine api.Server
	log    *slog.Logger
	codec  *codec
	limits *overload.Limits
	keeper gatekeeper
	// regions is nil unless clients may register shared memory.
	regions *shm.Registry

	settings       api.Settings
	forwardHeaders *regexp.Regexp

	// gRPC sends its clients away only by stopping, after which it would answer no
	// probe. So main stops when the drain begins, and late takes over the listener.
	main, late *grpc.Server
	stopMain   func()       // returns once main's calls have ended
	open       atomic.Int64 // inference calls and streams

	compresses   bool
	streamBuffer int

	// These end when Shed, BeginDrain and Shutdown are called. Each call implies those before it.
	shedding, draining, stopping context.Context
	shed, drain, stop            context.CancelFunc
}

// New returns a server for engine. The caller must call Shutdown.
func New(engine api.Server, opts Options) *Server {
	s := &Server{engine: engine, log: cmp.Or(opts.Log, slog.Default()), codec: &codec{limit: opts.requestLimit()}}
	s.regions = opts.SharedMemory
	s.settings, s.forwardHeaders = opts.Settings, opts.ForwardHeaders
	s.compresses = useCompression(opts.Compression)
	s.keeper = gatekeeper{opts.Access}
	if opts.Limits == nil {
		opts.Limits = overload.New(overload.Options{}, s.log)
	}
	s.limits, s.streamBuffer = opts.Limits, cmp.Or(int(opts.StreamBufferSize), maxOpenBytes)
	s.shedding, s.shed = context.WithCancel(context.Background())
	s.draining, s.drain = context.WithCancel(context.Background())
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.main = s.newGRPC(opts, grpc.NumStreamWorkers(streamWorkers))
	s.stopMain = sync.OnceFunc(s.main.GracefulStop)
	opts.MaxConnectionAge, opts.MaxConnectionAgeGrace = latecomerAge, 0
	s.late = s.newGRPC(opts)
	return s
}

func (s *Server) newGRPC(opts Options, more ...grpc.ServerOption) *grpc.Server {
	more = append(more, grpc.ForceServerCodecV2(s.codec), grpc.UnaryInterceptor(s.guardUnary), grpc.StreamInterceptor(s.meterStream))
	more = append(more, opts.security()...)
	server := meteredServer{grpc.NewServer(append(opts.transport(), more...)...), s}
	server.RegisterService(s.inferenceService(), control{engine: s.engine, regions: s.regions, settings: s.settings})
	grpc_health_v1.RegisterHealthServer(server, health{engine: s.engine})
	reflection.Register(server)
	return server.Server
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

// Serve answers calls until Shutdown, and then returns nil. It closes the listener.
func (s *Server) Serve(listener net.Listener) error {
	shared := share(listener)
	defer shared.close()
	defer context.AfterFunc(s.stopping, shared.close)()
	defer context.AfterFunc(s.shedding, func() { _ = s.late.Serve(shared.view()) })()
	err := s.main.Serve(shared.view())
	if s.shedding.Err() == nil {
		return err
	}
	<-s.stopping.Done()
	return nil
}

// Shed tells the clients to go away. Accepted calls and streams go on, and new
// connections are still served, briefly. The caller may then close the listener.
func (s *Server) Shed() {
	s.shed()
	go s.stopMain()
}

// BeginDrain sheds, and ends each inference stream once what it has read is answered.
func (s *Server) BeginDrain() {
	s.drain()
	s.Shed()
}

// Shutdown stops accepting calls and waits for the accepted requests to be
// answered. If ctx ends first, it closes every connection, and returns ctx's error
// if that cut off a reply.
func (s *Server) Shutdown(ctx context.Context) error {
	s.BeginDrain()
	s.stop()
	drained := make(chan struct{})
	go func() {
		s.late.GracefulStop()
		s.stopMain()
		close(drained)
	}()
	select {
	case <-drained:
		return nil
	case <-ctx.Done():
	}
	// An idle client that is slow to acknowledge its GOAWAY has nothing to lose.
	lost := s.open.Load() > 0 || s.codec.unsent.count.Load() > 0
	// Stop waits for sockets that have yet to say anything.
	go s.main.Stop()
	go s.late.Stop()
	if lost {
		return ctx.Err()
	}
	return nil
}

// guardUnary gives a handler's error or panic its status.
func (s *Server) guardUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	defer s.survive(info.FullMethod, &err)
	if err := s.keeper.checkChange(ctx, request); err != nil {
		return nil, err
	}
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
