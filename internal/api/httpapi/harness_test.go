package httpapi

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"neso/internal/api"
	"neso/internal/infer"
	"neso/internal/overload"
	"neso/internal/pb"
	"neso/internal/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const stallTimeout = overload.DefaultClientTimeout

// A fake is an api.Server with every model but "missing". Its models echo their
// inputs, unless a test scripts them.
type fake struct {
	api.Server
	notReady bool
	infer    func(*infer.Request) (infer.Response, error)
	// stream, if set, makes the models decoupled.
	stream func(*infer.Request)
	// control receives each load and unload, as text.
	control chan string
}

func (f *fake) find(model string) error {
	if model == "missing" {
		return infer.Errorf(infer.NotFound, "no model 'missing'")
	}
	return nil
}

func echo(r *infer.Request) (infer.Response, error) {
	r.Version = max(r.Version, 1)
	response := infer.Response{Parameters: r.Parameters, Final: true}
	for _, t := range r.Inputs {
		if err := t.Check(); err != nil {
			return infer.Response{}, infer.Invalidf("%w", err)
		}
		response.Outputs = append(response.Outputs, tensor.Tensor{Name: t.Name, Type: t.Type, Shape: t.Shape, Data: bytes.Clone(t.Data)})
	}
	return response, nil
}

func (f *fake) Infer(r *infer.Request) (infer.Response, error) {
	if f.infer != nil {
		return f.infer(r)
	}
	return echo(r)
}

func (f *fake) Submit(r *infer.Request) error {
	if f.stream != nil {
		r.Version = 1
		go f.stream(r)
		return nil
	}
	response, err := echo(r)
	if err == nil {
		r.Sink.Send(response)
	}
	return err
}

func (f *fake) Ready() bool { return !f.notReady }

func (f *fake) Load(_ context.Context, model string, override infer.Override) error {
	f.control <- fmt.Sprintf("load %s %q %q", model, override.Config, override.Files)
	return f.find(model)
}

func (f *fake) Unload(_ context.Context, model string, dependents bool) error {
	f.control <- fmt.Sprint("unload ", model, " ", dependents)
	return nil
}

func (f *fake) Metadata() *pb.ServerMetadataResponse {
	return &pb.ServerMetadataResponse{Name: "neso", Version: "1.0", Extensions: []string{"statistics"}}
}

func (f *fake) ModelReady(model string, _ int64) (bool, error) { return !f.notReady, f.find(model) }

func (f *fake) ModelMetadata(model string, version int64) (*pb.ModelMetadataResponse, error) {
	return &pb.ModelMetadataResponse{Name: model, Versions: []string{fmt.Sprint(version)}}, f.find(model)
}

func (f *fake) ModelConfig(model string, _ int64) (*pb.ModelConfig, error) {
	input := &pb.ModelInput{Name: "x", DataType: pb.DataType_TYPE_INT16, Dims: []int64{-1}}
	policy := &pb.ModelTransactionPolicy{Decoupled: true}
	if f.stream == nil {
		policy = nil
	}
	return &pb.ModelConfig{Name: model, MaxBatchSize: 8, Input: []*pb.ModelInput{input}, ModelTransactionPolicy: policy}, f.find(model)
}

func (f *fake) Statistics(model string, version int64) (*pb.ModelStatisticsResponse, error) {
	stats := &pb.ModelStatistics{Name: model, Version: fmt.Sprint(version), InferenceCount: 5}
	return &pb.ModelStatisticsResponse{ModelStats: []*pb.ModelStatistics{stats}}, f.find(model)
}

func (f *fake) Index(onlyReady bool) (*pb.RepositoryIndexResponse, error) {
	if onlyReady {
		return &pb.RepositoryIndexResponse{}, nil
	}
	return &pb.RepositoryIndexResponse{Models: []*pb.RepositoryIndexResponse_ModelIndex{
		{Name: "never"},
		{Name: "up", Version: "1", State: "READY"},
		{Name: "down", Version: "2", State: "UNAVAILABLE", Reason: "unloaded"},
	}}, nil
}

// A testServer is a Server on a loopback port.
type testServer struct {
	*Server
	t       testing.TB
	address string
}

func start(t testing.TB, f *fake, options Options) *testServer {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	options.Log = slog.New(slog.DiscardHandler)
	s := &testServer{New(f, options), t, listener.Addr().String()}
	served := make(chan error, 1)
	go func() { served <- s.Serve(s.options.Limits.Listen(listener)) }()
	t.Cleanup(func() {
		if err := s.Shutdown(context.Background()); err != nil {
			t.Error(err)
		}
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	return s
}

// A client sends a whole request before it reads, as tritonclient does.
type client struct {
	*net.TCPConn
	t      testing.TB
	reader *bufio.Reader
}

func (s *testServer) dial() *client {
	s.t.Helper()
	socket, err := net.Dial("tcp", s.address)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = socket.Close() })
	if err := socket.SetDeadline(time.Now().Add(30 * time.Second)); err != nil {
		s.t.Fatal(err)
	}
	return &client{socket.(*net.TCPConn), s.t, bufio.NewReader(socket)}
}

// wire spells a request such as "GET /v2", with headers such as "Origin: null".
func wire(request, body string, headers ...string) string {
	head := strings.Join(append([]string{request + " HTTP/1.1"}, headers...), "\r\n")
	if !strings.Contains(head, "\nHost:") {
		head += "\r\nHost: localhost:8000"
	}
	if !strings.Contains(head, "\nContent-Length:") && !strings.Contains(head, "\nTransfer-Encoding:") {
		head += fmt.Sprint("\r\nContent-Length: ", len(body))
	}
	return head + "\r\n\r\n" + body
}

func (c *client) send(text string) {
	c.t.Helper()
	if _, err := io.WriteString(c, text); err != nil {
		c.t.Fatal(err)
	}
}

type reply struct {
	status int
	header http.Header
	body   string
	closes bool
}

func (c *client) receive() reply {
	c.t.Helper()
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		c.t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		c.t.Fatal(err)
	}
	if response.StatusCode >= 400 && !json.Valid(bytes.TrimPrefix(body, []byte("data: "))) {
		c.t.Errorf("the error's body is not JSON: %s", body)
	}
	return reply{response.StatusCode, response.Header, string(body), response.Close}
}

// do makes one request on a connection of its own.
func (s *testServer) do(request, body string, headers ...string) reply {
	s.t.Helper()
	c := s.dial()
	defer c.Close()
	c.send(wire(request, body, headers...))
	return c.receive()
}

func (r reply) want(t testing.TB, status int, part string) reply {
	t.Helper()
	if r.status != status || !strings.Contains(r.body, part) {
		t.Errorf("got %d %.300q, want %d with %q", r.status, r.body, status, part)
	}
	return r
}

func (r reply) wantHeader(t testing.TB, key, want string) reply {
	t.Helper()
	if got := r.header.Get(key); got != want {
		t.Errorf("%s is %q, want %q", key, got, want)
	}
	return r
}

const (
	postInfer   = "POST /v2/models/m/infer"
	smallBody   = `{"inputs":[{"name":"x","datatype":"INT32","shape":[2],"data":[1,2]}]}`
	smallAnswer = `{"model_name":"m","model_version":"1","outputs":[{"name":"x","datatype":"INT32","shape":[2],"data":[1,2]}]}`
)
