package client_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"neso/client"
	"neso/internal/pb"
)

func dial(t testing.TB, address string, options *client.Options) *client.Client {
	c := must(client.New(address, options))
	t.Cleanup(func() { c.Close() })
	return c
}

func serveHTTP(t testing.TB, handle http.HandlerFunc) string {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

// A fake has generated stubs, so this test binary also shows that the client can be linked with them.
type fake struct {
	pb.UnimplementedGRPCInferenceServiceServer
	infer func(context.Context, *pb.ModelInferRequest) (*pb.ModelInferResponse, error)
}

func (f fake) ModelInfer(ctx context.Context, r *pb.ModelInferRequest) (*pb.ModelInferResponse, error) {
	return f.infer(ctx, r)
}

func serveGRPC(t testing.TB, infer func(context.Context, *pb.ModelInferRequest) (*pb.ModelInferResponse, error)) string {
	listener, server := must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
	pb.RegisterGRPCInferenceServiceServer(server, fake{infer: infer})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return "grpc://" + listener.Addr().String()
}

func TestNewRefuses(t *testing.T) {
	for address, options := range map[string]*client.Options{
		"": nil, "ftp://127.0.0.1": nil, "grpc://127.0.0.1/path": nil, "http://user:secret@127.0.0.1": nil, "127.0.0.1?secret": nil,
		"127.0.0.1:1":        {TLS: &tls.Config{}},
		"127.0.0.1:2":        {APIKey: "secret\n"},
		"127.0.0.1:3":        {Header: http.Header{"content-length": {"1"}}},
		"127.0.0.1:4":        {GRPCOptions: []grpc.DialOption{grpc.WithNoProxy()}},
		"grpc://127.0.0.1:5": {HTTPTransport: http.DefaultTransport},
	} {
		_, err := client.New(address, options)
		equal(t, strings.Contains(wantKind(t, err, client.ErrInvalid).Message, "secret"), false)
	}
}

func TestMistakesAreNotSent(t *testing.T) {
	c := dial(t, serveHTTP(t, func(http.ResponseWriter, *http.Request) { t.Error("a request came") }), nil)
	for want, r := range map[string]client.Request{
		"expected 6 elements for the shape [2 3], got 1": {Inputs: []client.Tensor{client.NewTensor("x", []int8{1}, 2, 3)}},
		"negative or too large":                          {Inputs: []client.Tensor{client.NewTensor("x", []int8{}, 1<<32, 1<<32)}},
		"ends inside an element":                         {Inputs: []client.Tensor{{Type: client.Bytes, Data: []byte{9, 0, 0, 0}}}},
		"is not a data type":                             {Inputs: []client.Tensor{{Type: "FP8"}}},
		"needs an ID":                                    {Sequence: client.Sequence{Start: true}},
		"protocol's own":                                 {Parameters: map[string]any{"priority": 1}},
		"got a []int":                                    {Parameters: map[string]any{"p": []int{1}}},
		"got a float64":                                  {Parameters: map[string]any{"p": math.NaN()}},
		"not UTF-8":                                      {ID: "\xff"},
		"forbidden character":                            {Header: http.Header{"A": {"b\r\nC: d"}}},
	} {
		r.Model = "m"
		_, err := c.Infer(t.Context(), &r)
		wantKind(t, err, client.ErrInvalid)
		if text := err.Error(); !strings.HasPrefix(text, `model "m": `) || !strings.Contains(text, want) {
			t.Errorf("got %q, want %q", text, want)
		}
	}
}

func TestHTTPFailures(t *testing.T) {
	output := func(size int) string {
		return fmt.Sprintf(`{"model_name":"m","outputs":[{"name":"y","datatype":"FP32","shape":[1],"parameters":{"binary_data_size":%d}}]}`, size)
	}
	for _, test := range []struct {
		status     int
		wait, body string
		kind       error
		message    string
		after      time.Duration
	}{
		{503, "2", `{"error":"full"}`, client.ErrUnavailable, "full", 2 * time.Second},
		{429, "soon", "<html>", client.ErrUnavailable, "429 Too Many Requests", 0},
		{504, "", "", context.DeadlineExceeded, "504", 0},
		{307, "", "", client.ErrFailed, "307", 0},
		{200, "", "{}", client.ErrFailed, "names no model", 0},
		{200, "", output(4), client.ErrFailed, "outside the body", 0},
		{200, "", output(0), client.ErrFailed, "expected 1 elements", 0},
		{200, "", strings.Repeat(" ", 1001), client.ErrFailed, "MaxResponseSize", 0},
		{200, "", strings.Repeat(" ", 100_000), client.ErrFailed, "MaxResponseSize", 0},
	} {
		address := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
			equal(t, []string{r.RequestURI, r.Header.Get("Authorization"), r.Header.Get("X-Api-Key")}, []string{"/proxy/v2/models/a%2Fb%3F/infer", "Basic x", "key"})
			w.Header().Set("Retry-After", test.wait)
			w.WriteHeader(test.status)
			_, _ = io.WriteString(w, test.body)
		})
		c := dial(t, address+"/proxy/", &client.Options{APIKey: "key", Header: http.Header{"authorization": {"Basic x"}}, MaxResponseSize: 1000})
		_, err := c.Infer(t.Context(), &client.Request{Model: "a/b?"})
		if got := wantKind(t, err, test.kind); got.RetryAfter != test.after || !strings.Contains(got.Message, test.message) {
			t.Errorf("got %#v, want %+v", got, test)
		}
	}
}

func TestGRPCRefusalSaysWhenToRetry(t *testing.T) {
	c := dial(t, serveGRPC(t, func(ctx context.Context, _ *pb.ModelInferRequest) (*pb.ModelInferResponse, error) {
		_ = grpc.SetTrailer(ctx, metadata.Pairs("grpc-retry-pushback-ms", "1500"))
		return nil, status.Error(codes.Unavailable, "full")
	}), nil)
	_, err := c.Infer(t.Context(), texts("m"))
	equal(t, wantKind(t, err, client.ErrUnavailable).RetryAfter, 1500*time.Millisecond)
	_, err = c.Infer(t.Context(), texts("m", "x", strings.Repeat(" ", 5<<20)))
	wantKind(t, err, client.ErrInvalid)
}

func TestGRPCRequestIsWhatGeneratedCodeReads(t *testing.T) {
	c := dial(t, serveGRPC(t, func(_ context.Context, r *pb.ModelInferRequest) (*pb.ModelInferResponse, error) {
		return &pb.ModelInferResponse{Parameters: r.GetParameters()}, nil
	}), nil)
	parameters := map[string]any{"b": false, "i": int64(-1), "u": uint64(math.MaxUint64), "f": 0.25, "s": strings.Repeat("é", 200)}
	equal(t, must(c.Infer(t.Context(), &client.Request{Model: "m", Parameters: parameters})).Parameters, parameters)
}

func TestConnectionFailures(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	for _, scheme := range []string{"http://", "grpc://"} {
		c := dial(t, scheme+listener.Addr().String(), nil)
		_, err := c.Ready(t.Context())
		wantKind(t, err, client.ErrConnection)
		_, err = collect(t.Context(), c, texts("m"))
		wantKind(t, err, client.ErrConnection)
	}
}

// With -race, this also shows that no input is read after the call.
func TestCancelledCallLetsGoOfItsInputs(t *testing.T) {
	for _, protocol := range []string{"http", "grpc"} {
		ctx, cancel := context.WithCancelCause(t.Context())
		why, over := errors.New("the user left"), make(chan struct{})
		address := serveHTTP(t, func(http.ResponseWriter, *http.Request) { cancel(why); <-over })
		if protocol == "grpc" {
			address = serveGRPC(t, func(context.Context, *pb.ModelInferRequest) (*pb.ModelInferResponse, error) {
				cancel(why)
				<-over
				return nil, why
			})
		}
		values := make([]uint8, 3<<20)
		_, err := dial(t, address, nil).Infer(ctx, &client.Request{Model: "m", Inputs: []client.Tensor{client.NewTensor("x", values)}})
		for i := range 3 << 10 {
			values[i<<10] = 1
		}
		close(over)
		wantKind(t, err, context.Canceled)
		wantKind(t, err, why)
	}
}

func TestStreamOverHTTP(t *testing.T) {
	c := dial(t, serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = io.WriteString(w, `{"inputs":[{"name":"x","datatype":"INT8","shape":[-1,-1]}],"outputs":[{"name":"y","datatype":"FP64"}]}`)
			return
		}
		w.Header().Set("Content-Length", "1000") // so that it is cut short
		_, _ = io.WriteString(w, ": a comment\n\ndata: {\"y\":[NaN,2],\"note\":\"\\\"NaN\"}\r\n\r\ndata: {\"y\":1")
	}), nil)
	values := []int8{1, 2, 3, 4}
	responses, err := collect(t.Context(), c, &client.Request{Model: "m", Inputs: []client.Tensor{client.NewTensor("x", values, 1, 4)}})
	wantKind(t, err, client.ErrConnection)
	equal(t, fmt.Sprint(len(responses), must(client.Output[float64](responses[0], "y")), responses[0].Parameters), `1 [NaN 2] map[note:"NaN]`)

	for _, r := range []*client.Request{
		{Model: "m", Inputs: []client.Tensor{client.NewTensor("x", values, 2, 2)}},
		{Model: "m", Sequence: client.Sequence{ID: 1}},
		{Model: "m", Parameters: map[string]any{"x": 1}},
	} {
		_, err := collect(t.Context(), c, r)
		wantKind(t, err, client.ErrUnsupported)
	}
}

func TestValues(t *testing.T) {
	values := []float32{1, -2}
	tensor := client.NewTensor("x", values)
	equal(t, tensor, client.Tensor{Name: "x", Type: client.FP32, Shape: []int64{2}, Data: []byte{0, 0, 0x80, 0x3f, 0, 0, 0, 0xc0}})
	equal(t, &must(client.Values[float32](tensor))[0] == &values[0], true)
	tensor.Data = append(make([]byte, 1, 16), tensor.Data...)[1:]
	equal(t, must(client.Values[float32](tensor)), values)
	_, err := client.Values[int32](tensor)
	wantKind(t, err, client.ErrInvalid)

	equal(t, client.NewTensor("", []string{"ab", ""}).Data, []byte{2, 0, 0, 0, 'a', 'b', 0, 0, 0, 0})
	equal(t, must(client.Values[bool](client.Tensor{Type: client.Bool, Data: []byte{2}})), []bool{true})
}

func TestHalves(t *testing.T) {
	equal(t, []client.Float16{client.ToFloat16(1), client.ToFloat16(-65504), client.ToFloat16(1e9)}, []client.Float16{0x3c00, 0xfbff, 0x7c00})
	for bits, want := range map[uint32]client.BFloat16{0x3f808000: 0x3f80, 0x3f818000: 0x3f82, 0x3f808001: 0x3f81, 0x7f7fffff: 0x7f80, 0x7fffffff: 0x7fff} {
		equal(t, client.ToBFloat16(math.Float32frombits(bits)), want)
	}
}
