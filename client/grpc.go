package client

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const service = "/inference.GRPCInferenceService/"

type grpcTransport struct {
	conn    *grpc.ClientConn
	address string
	header  http.Header
}

func newGRPCTransport(base *url.URL, o *Options) (*grpcTransport, error) {
	security := insecure.NewCredentials()
	if base.Scheme == "grpcs" {
		security = credentials.NewTLS(o.TLS)
	}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(security),
		grpc.WithDisableServiceConfig(), // which would wait for a TXT record
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(o.MaxResponseSize), grpc.ForceCodecV2(codec{})),
		// Calls fail at once while gRPC waits to reconnect, which by default is for up to two minutes.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 2 * time.Second},
			MinConnectTimeout: 20 * time.Second,
		}),
	}
	if host := o.Header.Get("Host"); host != "" {
		options = append(options, grpc.WithAuthority(host))
		o.Header.Del("Host")
	}
	conn, err := grpc.NewClient("dns:///"+url.PathEscape(base.Host), append(options, o.GRPCOptions...)...)
	if err != nil {
		return nil, failure(ErrInvalid, "%v", err)
	}
	return &grpcTransport{conn: conn, address: base.Host, header: o.Header}, nil
}

func (t *grpcTransport) close() error {
	_ = t.conn.Close() // it fails only if it is closed already
	return nil
}

// outgoing keeps any metadata that ctx has.
func (t *grpcTransport) outgoing(ctx context.Context, extra http.Header) context.Context {
	header := t.header
	if len(extra) > 0 {
		header = mergeHeaders(header, extra)
	}
	if len(header) == 0 {
		return ctx
	}
	pairs := make([]string, 0, 2*len(header))
	for name, values := range header {
		for _, value := range values {
			pairs = append(pairs, name, value)
		}
	}
	return metadata.AppendToOutgoingContext(ctx, pairs...)
}

func (t *grpcTransport) invoke(ctx context.Context, method string, extra http.Header, in, out any) error {
	var trailer metadata.MD
	if err := t.conn.Invoke(t.outgoing(ctx, extra), method, in, out, grpc.Trailer(&trailer)); err != nil {
		return t.explain(ctx, err, trailer)
	}
	return nil
}

func (t *grpcTransport) infer(ctx context.Context, r *Request) (*Response, error) {
	parameters, err := r.prepare()
	if err != nil {
		return nil, err
	}
	var reply inferReply
	if err := t.invoke(ctx, service+"ModelInfer", r.Header, &inferCall{r, parameters}, &reply); err != nil {
		return nil, err
	}
	if reply.broken != nil {
		return nil, malformed(reply.broken)
	}
	return &reply.Response, nil
}

func (t *grpcTransport) ask(ctx context.Context, q query) ([]byte, error) {
	in, out, err := controlMessages(q.method, q.fields)
	if err != nil {
		return nil, failure(ErrInvalid, "%v", err)
	}
	if err := t.invoke(ctx, service+q.method, nil, in, out); err != nil {
		return nil, err
	}
	fields := plainMessage(out)
	var answer any = fields
	// HTTP leaves the wrapper out of these.
	switch q.method {
	case "ModelConfig":
		answer = fields["config"]
	case "RepositoryIndex":
		answer = fields["models"]
	}
	text, err := json.Marshal(answer)
	if err != nil {
		return nil, malformed(err)
	}
	return text, nil
}

func (t *grpcTransport) probe(ctx context.Context, q query) (bool, error) {
	answer, err := ask[struct{ Live, Ready bool }](ctx, t, q)
	if errors.Is(err, ErrUnavailable) {
		return false, nil
	}
	return err == nil && (answer.Live || answer.Ready), err
}

var grpcKinds = map[codes.Code]error{
	codes.InvalidArgument:  ErrInvalid,
	codes.AlreadyExists:    ErrInvalid,
	codes.NotFound:         ErrNotFound,
	codes.Unauthenticated:  ErrUnauthenticated,
	codes.PermissionDenied: ErrForbidden,
	codes.Unavailable:      ErrUnavailable,
	codes.Unimplemented:    ErrUnsupported,
	codes.DeadlineExceeded: context.DeadlineExceeded,
}

// explain tells a server's refusal from gRPC's own status by the trailer: one that comes in place of
// an answer has at least a content type. Without it, the request may have run.
func (t *grpcTransport) explain(ctx context.Context, cause error, trailer metadata.MD) error {
	if err := interrupted(ctx); err != nil {
		return err
	}
	s := status.Convert(cause)
	err := &Error{Kind: grpcKinds[s.Code()], Message: s.Message(), cause: cause}
	deadline, bounded := ctx.Deadline()
	tooLarge := s.Code() == codes.ResourceExhausted && strings.Contains(s.Message(), "larger than max")
	draining := strings.HasPrefix(s.Message(), "the server is shutting down") // Neso ends a stream so, with no trailer
	switch {
	case s.Code() == codes.Unavailable && len(trailer) == 0 && !draining:
		err.Kind = ErrConnection
		err.Message = "no answer from " + t.address + " (" + s.Message() + "); check that the server is running, and that this is its gRPC port"
	case s.Code() == codes.Canceled && bounded && time.Until(deadline) < 10*time.Millisecond:
		err.Kind = context.DeadlineExceeded // the server's timer fired before ours
	case tooLarge && len(trailer) == 0 && strings.HasPrefix(s.Message(), "grpc: "):
		err.Kind, err.Message = ErrFailed, s.Message()+"; raise Options.MaxResponseSize"
	case tooLarge:
		err.Kind = ErrInvalid // the request is too large, which HTTP answers with 400
	case err.Kind == nil:
		err.Kind = ErrFailed
	}
	for _, wait := range trailer.Get("grpc-retry-pushback-ms") {
		if milliseconds, bad := strconv.ParseUint(wait, 10, 32); bad == nil {
			err.RetryAfter = time.Duration(milliseconds) * time.Millisecond
		}
	}
	return err
}
