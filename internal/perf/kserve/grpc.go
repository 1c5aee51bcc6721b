package kserve

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"neso/internal/pb"
)

// linesPerChannel is below the 100 streams a connection to which many servers
// and proxies keep; beyond their limit, calls would queue in the client.
const linesPerChannel = 64

// A grpcTransport shares connections among lines, so that calls share writes.
type grpcTransport struct {
	options *Options
	dial    []grpc.DialOption
	headers metadata.MD
	conn    *grpc.ClientConn // the first channel's, for the client's own calls
	service pb.GRPCInferenceServiceClient

	mu       sync.Mutex
	channels []*channel
}

type channel struct {
	conn  *grpc.ClientConn
	lines int
}

func newGRPCTransport(options *Options) (*grpcTransport, error) {
	if strings.Trim(options.BasePath, "/") != "" {
		return nil, errors.New("a gRPC address has no path; give HOST:PORT alone")
	}
	if options.JSONInputs || options.JSONOutputs {
		return nil, errors.New("gRPC does not carry tensors as JSON; use HTTP, or binary tensors")
	}
	security := insecure.NewCredentials()
	if options.TLS != nil {
		security = credentials.NewTLS(options.TLS)
	}
	// Fixed windows spare the pings that measure bandwidth.
	const window = 16 << 20
	t := &grpcTransport{options: options, headers: metadata.MD{}, dial: []grpc.DialOption{
		grpc.WithTransportCredentials(security),
		grpc.WithNoProxy(),
		grpc.WithDisableRetry(),
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(window),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32), grpc.ForceCodecV2(wireCodec{})),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second},
			MinConnectTimeout: connectTimeout,
		}),
	}}
	if options.Compression != "" {
		t.dial = append(t.dial, grpc.WithDefaultCallOptions(grpc.UseCompressor(options.Compression)))
	}
	for name, values := range options.Headers {
		if strings.EqualFold(name, "Host") && len(values) > 0 {
			t.dial = append(t.dial, grpc.WithAuthority(values[0]))
		} else {
			t.headers.Append(name, values...)
		}
	}
	first, err := t.addChannel()
	if err != nil {
		return nil, err
	}
	t.conn, t.service = first.conn, pb.NewGRPCInferenceServiceClient(first.conn)
	return t, nil
}

func (t *grpcTransport) addChannel() (*channel, error) {
	conn, err := grpc.NewClient("passthrough:///"+t.options.Address, t.dial...)
	if err != nil {
		return nil, t.options.unreachable(err)
	}
	added := &channel{conn: conn}
	t.channels = append(t.channels, added)
	return added, nil
}

// join returns a channel with room for one more line, which must leave it.
func (t *grpcTransport) join() (*channel, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.channels {
		if c.lines < linesPerChannel {
			c.lines++
			return c, nil
		}
	}
	c, err := t.addChannel()
	if err == nil {
		c.lines++
	}
	return c, err
}

func (t *grpcTransport) leave(c *channel) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c.lines--
}

func (t *grpcTransport) close() (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.channels {
		err = errors.Join(err, c.conn.Close())
	}
	t.channels = nil
	return err
}

func (t *grpcTransport) withHeaders(ctx context.Context) context.Context {
	if len(t.headers) == 0 {
		return ctx
	}
	return metadata.NewOutgoingContext(ctx, t.headers)
}

// call runs an RPC with the headers and a timeout, and explains its failure.
func (t *grpcTransport) call(ctx context.Context, timeout time.Duration, rpc func(context.Context) error) error {
	inner := t.withHeaders(ctx)
	if timeout > 0 {
		var cancel context.CancelFunc
		inner, cancel = context.WithTimeout(inner, timeout)
		defer cancel()
	}
	err := rpc(inner)
	switch {
	case err == nil:
		return nil
	// The server is told the deadline, and may act on it before the context does.
	case expired(ctx):
		<-ctx.Done()
		return ctx.Err()
	case expired(inner):
		return t.options.timedOut(timeout)
	default:
		return t.explain(err)
	}
}

func expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

// explain tells a server's refusal from a failure to reach it. gRPC gives both
// as a status, and only the words differ.
func (t *grpcTransport) explain(err error) error {
	s, ok := status.FromError(err)
	if !ok {
		return err
	}
	text, address := s.Message(), t.options.Address
	connecting := s.Code() == codes.Unavailable && (strings.HasPrefix(text, "connection error:") || strings.HasPrefix(text, "write tcp"))
	switch {
	case connecting && strings.Contains(text, "connection refused"):
		return t.options.nothingListening()
	case connecting && strings.Contains(text, "does not look like a TLS handshake"):
		return t.options.notTLS()
	case connecting && (strings.Contains(text, "preface") || strings.Contains(text, "write tcp")):
		return fmt.Errorf("%s did not answer in gRPC; give the gRPC port (8001 by default), use -i http, or check whether it needs TLS", address)
	case connecting:
		return fmt.Errorf("cannot connect to %s: %s", address, printable(strings.TrimPrefix(text, "connection error: desc = ")))
	case s.Code() == codes.Unavailable && strings.HasPrefix(text, "error reading from server"):
		return fmt.Errorf("%s %w", address, errHungUp)
	}
	refusal := &ServerError{Status: "gRPC " + s.Code().String(), Message: printable(text)}
	switch s.Code() {
	case codes.Unimplemented, codes.NotFound:
		refusal.kind = absent
	case codes.Unauthenticated, codes.PermissionDenied:
		refusal.kind = denied
	}
	return refusal
}

// ask makes one of the service's unary calls.
func ask[Request, Reply any](ctx context.Context, t *grpcTransport, timeout time.Duration,
	method func(context.Context, Request, ...grpc.CallOption) (Reply, error), request Request,
) (reply Reply, err error) {
	err = t.call(ctx, timeout, func(ctx context.Context) (err error) {
		reply, err = method(ctx, request)
		return err
	})
	return reply, err
}

func (t *grpcTransport) server(ctx context.Context) (*pb.ServerMetadataResponse, error) {
	return ask(ctx, t, t.options.QueryTimeout, t.service.ServerMetadata, &pb.ServerMetadataRequest{})
}

func (t *grpcTransport) ready(ctx context.Context, model, version string) (bool, error) {
	if model == "" {
		reply, err := ask(ctx, t, t.options.QueryTimeout, t.service.ServerReady, &pb.ServerReadyRequest{})
		return reply.GetReady(), err
	}
	reply, err := ask(ctx, t, t.options.QueryTimeout, t.service.ModelReady, &pb.ModelReadyRequest{Name: model, Version: version})
	return reply.GetReady(), err
}

func (t *grpcTransport) metadata(ctx context.Context, model, version string) (*pb.ModelMetadataResponse, error) {
	return ask(ctx, t, t.options.QueryTimeout, t.service.ModelMetadata, &pb.ModelMetadataRequest{Name: model, Version: version})
}

func (t *grpcTransport) config(ctx context.Context, model, version string) (*pb.ModelConfig, error) {
	reply, err := ask(ctx, t, t.options.QueryTimeout, t.service.ModelConfig, &pb.ModelConfigRequest{Name: model, Version: version})
	return reply.GetConfig(), err
}

func (t *grpcTransport) statistics(ctx context.Context, model, version string) ([]*pb.ModelStatistics, error) {
	reply, err := ask(ctx, t, t.options.QueryTimeout, t.service.ModelStatistics, &pb.ModelStatisticsRequest{Name: model, Version: version})
	return reply.GetModelStats(), err
}

func (t *grpcTransport) readyModels(ctx context.Context) ([]*pb.RepositoryIndexResponse_ModelIndex, error) {
	reply, err := ask(ctx, t, t.options.QueryTimeout, t.service.RepositoryIndex, &pb.RepositoryIndexRequest{Ready: true})
	return reply.GetModels(), err
}

func (t *grpcTransport) load(ctx context.Context, model, config string) error {
	request := &pb.RepositoryModelLoadRequest{ModelName: model}
	if config != "" {
		request.Parameters = map[string]*pb.ModelRepositoryParameter{
			"config": {ParameterChoice: &pb.ModelRepositoryParameter_StringParam{StringParam: config}},
		}
	}
	_, err := ask(ctx, t, 0, t.service.RepositoryModelLoad, request)
	return err
}

func (t *grpcTransport) unload(ctx context.Context, model string) error {
	_, err := ask(ctx, t, 0, t.service.RepositoryModelUnload, &pb.RepositoryModelUnloadRequest{ModelName: model})
	return err
}
