package client_test

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"neso/client"
	"neso/internal/pb"
)

func TestAnotherCallsFailureIsNotThisOnes(t *testing.T) {
	c := dial(t, serveHTTP(t, http.NotFound), nil)
	_, first := c.Infer(t.Context(), texts("absent"))
	wantKind(t, first, client.ErrNotFound)
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(first) // as an errgroup does
	_, err := c.ModelReady(ctx, "m", "")
	wantKind(t, err, context.Canceled)
	equal(t, errors.Is(err, client.ErrNotFound), false)
}

func TestGRPCFailuresThatAreNotTheCallers(t *testing.T) {
	c := dial(t, serveGRPC(t, func(_ context.Context, r *pb.ModelInferRequest) (*pb.ModelInferResponse, error) {
		if r.GetModelName() == "large" {
			return &pb.ModelInferResponse{Id: strings.Repeat(" ", 1<<20)}, nil
		}
		return nil, status.Error(codes.Canceled, "the model gave up")
	}), &client.Options{MaxResponseSize: 1000})
	_, err := c.Infer(t.Context(), texts("m"))
	wantKind(t, err, client.ErrFailed)
	_, err = c.Infer(t.Context(), texts("large"))
	equal(t, strings.Contains(wantKind(t, err, client.ErrFailed).Message, "MaxResponseSize"), true)
}

// A greeter sends a stream's header back as an id, and ends it as Neso does in a drain once it is closed for sending.
type greeter struct {
	pb.UnimplementedGRPCInferenceServiceServer
}

func (greeter) ModelStreamInfer(stream pb.GRPCInferenceService_ModelStreamInferServer) error {
	id := strings.Join(metadata.ValueFromIncomingContext(stream.Context(), "x-note"), ",")
	_ = stream.Send(&pb.ModelStreamInferResponse{InferResponse: &pb.ModelInferResponse{Id: id}})
	_, _ = stream.Recv()
	return status.Error(codes.Unavailable, "the server is shutting down; open a new stream")
}

func TestAStreamHasItsOwnHeaderAndItsLossIsNoRefusal(t *testing.T) {
	listener, server := must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
	pb.RegisterGRPCInferenceServiceServer(server, greeter{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	c := dial(t, "grpc://"+listener.Addr().String(), &client.Options{Header: http.Header{"X-Note": {"the client's"}}})

	_, err := c.OpenStream(t.Context(), &client.StreamOptions{Header: http.Header{"x-note": {"\n"}}})
	wantKind(t, err, client.ErrInvalid)
	drained := must(c.OpenStream(t.Context(), nil))
	drained.CloseSend()
	equal(t, must(drained.Recv()).ID, "the client's")
	_, err = drained.Recv()
	wantKind(t, err, client.ErrUnavailable)

	stream := must(c.OpenStream(t.Context(), &client.StreamOptions{Header: http.Header{"x-note": {"its own"}}}))
	defer stream.Close()
	equal(t, must(stream.Recv()).ID, "its own")
	server.Stop()
	_, err = stream.Recv()
	wantKind(t, err, client.ErrConnection)
}

func TestRedirectIsNamedAndNotFollowed(t *testing.T) {
	elsewhere := serveHTTP(t, func(http.ResponseWriter, *http.Request) { t.Error("the key went elsewhere") })
	c := dial(t, serveHTTP(t, http.RedirectHandler(elsewhere, http.StatusPermanentRedirect).ServeHTTP), &client.Options{APIKey: "key"})
	_, err := c.Ready(t.Context())
	equal(t, strings.Contains(wantKind(t, err, client.ErrFailed).Message, elsewhere), true)
}

func TestAbsurdLengthWithNoLimit(t *testing.T) {
	c := dial(t, serveHTTP(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "4611686018427387904")
	}), &client.Options{MaxResponseSize: math.MaxInt})
	_, err := c.Infer(t.Context(), texts("m"))
	wantKind(t, err, client.ErrConnection)
}

func TestTLSConfigThatOffersHTTP2(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	config := server.Client().Transport.(*http.Transport).TLSClientConfig
	config.NextProtos = []string{"h2", "http/1.1"}
	equal(t, must(dial(t, server.URL, &client.Options{TLS: config}).Ready(t.Context())), true)
}

// A script answers a GET with the metadata. Its events come in the same read as the loss of the connection.
type script struct{ metadata, events string }

func (s script) RoundTrip(r *http.Request) (*http.Response, error) {
	body := io.Reader(strings.NewReader(s.metadata))
	if r.Method == http.MethodPost {
		body = iotest.DataErrReader(io.MultiReader(strings.NewReader(s.events), iotest.ErrReader(io.ErrUnexpectedEOF)))
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(body)}, nil
}

func TestBrokenStreamsOverHTTP(t *testing.T) {
	for _, test := range []struct {
		output    string
		responses int
		kind      error
	}{
		{`{"name":"y","datatype":"INT8"}`, 2, client.ErrConnection},
		{`{"name":"y","datatype":"FP8"}`, 0, client.ErrFailed},
		{`{"name":"id","datatype":"INT8"}`, 0, client.ErrUnsupported},
	} {
		server := script{`{"outputs":[` + test.output + `]}`, "data: {\"y\":1}\n\ndata: {\"y\":2}\n\ndata: {\"y\""}
		responses, err := collect(t.Context(), dial(t, "127.0.0.1:1", &client.Options{HTTPTransport: server}), &client.Request{Model: "m", ID: "7"})
		wantKind(t, err, test.kind)
		equal(t, len(responses), test.responses)
	}
}
