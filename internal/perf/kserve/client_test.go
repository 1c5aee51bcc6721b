package kserve

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"neso/internal/pb"
	"neso/internal/perf"
	"neso/internal/perf/inputs"
	"neso/internal/tensor"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func dial(t *testing.T, options Options) *Client {
	client := must(Dial(options))
	t.Cleanup(func() { client.Close() })
	return client
}

func callerOf(t *testing.T, client *Client, options TargetOptions) perf.Caller {
	model := must(client.Model(t.Context(), "m", ""))
	set := must(inputs.Build(model.Metadata, model.Config, inputs.Options{Data: []string{"zero"}}))
	return must(must(client.Target(t.Context(), model, set, options)).NewCaller(t.Context()))
}

// serveHTTP is a server with no extensions, and no config if that is empty.
func serveHTTP(t *testing.T, config string, infer http.HandlerFunc) string {
	mux := http.NewServeMux()
	reply := func(path, text string) {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) })
	}
	reply("/v2", `{"name": "plain"}`)
	reply("/v2/models/m", `{"inputs": [{"name": "X", "datatype": "INT32", "shape": [-1, 2]}]}`)
	if config != "" {
		reply("/v2/models/m/config", config)
	}
	mux.HandleFunc("/v2/models/m/infer", infer)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestAServerWithoutExtensionsGetsJSON(t *testing.T) {
	client := dial(t, Options{Address: serveHTTP(t, "", func(w http.ResponseWriter, r *http.Request) {
		if string(must(io.ReadAll(r.Body))) != `{"inputs":[{"name":"X","datatype":"INT32","shape":[1,2],"data":[0,0]}]}` {
			http.Error(w, `{"error": "bad\u001b[2J"}`, http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, `{"id": null, "outputs": [{"name": "Y", "datatype": "INT8", "shape": [1], "data": [7]}]}`)
	})})
	caller := callerOf(t, client, TargetOptions{})
	defer caller.Close()
	if err := caller.Call(t.Context()).Err; err != nil {
		t.Error(err)
	}
	request := Request{Model: "m", Inputs: []tensor.Tensor{{Name: "X", Type: tensor.Int32, Shape: tensor.Shape{1, 2}, Data: make([]byte, 8)}}}
	if outputs := must(client.Infer(t.Context(), request)); outputs[0].Data[0] != 7 {
		t.Errorf("got %v", outputs)
	}
	if _, err := client.Infer(t.Context(), Request{Model: "m"}); fmt.Sprint(err) != `bad\x1b[2J (HTTP 400)` {
		t.Errorf("got %q", err)
	}
	if statistics := must(client.Statistics(t.Context(), "m", "")); statistics != nil {
		t.Errorf("got %v", statistics)
	}
}

func TestSequencesStartAndEnd(t *testing.T) {
	steps := make(chan string, 10)
	address := serveHTTP(t, `{"sequence_batching": {}}`, func(_ http.ResponseWriter, r *http.Request) {
		var body struct{ Parameters map[string]any }
		_ = json.NewDecoder(r.Body).Decode(&body)
		steps <- fmt.Sprint(body.Parameters[idKey], body.Parameters[startKey], body.Parameters[endKey])
	})
	caller := callerOf(t, dial(t, Options{Address: address}), TargetOptions{SequenceLength: 2, FirstSequenceID: 7})
	ctx, cancel := context.WithCancel(t.Context())
	for range 3 {
		caller.Call(ctx)
	}
	cancel()
	caller.Close()
	close(steps)
	var got []string
	for step := range steps {
		got = append(got, step)
	}
	if want := []string{"7 true false", "7 false true", "8 true false", "8 false true"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// A repeater is a decoupled model that answers twice, and refuses its second request.
type repeater struct {
	pb.UnimplementedGRPCInferenceServiceServer
}

func (repeater) ModelMetadata(context.Context, *pb.ModelMetadataRequest) (*pb.ModelMetadataResponse, error) {
	return &pb.ModelMetadataResponse{}, nil
}

func (repeater) ModelConfig(context.Context, *pb.ModelConfigRequest) (*pb.ModelConfigResponse, error) {
	return &pb.ModelConfigResponse{Config: &pb.ModelConfig{ModelTransactionPolicy: &pb.ModelTransactionPolicy{Decoupled: true}}}, nil
}

func (repeater) ModelStreamInfer(stream pb.GRPCInferenceService_ModelStreamInferServer) error {
	if _, err := stream.Recv(); err != nil {
		return err
	}
	for _, outputs := range []int{1, 1, 0} {
		_ = stream.Send(&pb.ModelStreamInferResponse{InferResponse: &pb.ModelInferResponse{
			Outputs:    slices.Repeat([]*pb.ModelInferResponse_InferOutputTensor{{Name: "Y"}}, outputs),
			Parameters: map[string]*pb.InferParameter{finalKey: {ParameterChoice: &pb.InferParameter_BoolParam{BoolParam: outputs == 0}}},
		}})
	}
	if _, err := stream.Recv(); err != nil {
		return err
	}
	return stream.Send(&pb.ModelStreamInferResponse{ErrorMessage: "full"})
}

func serveGRPC(t *testing.T) string {
	listener, server := must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
	pb.RegisterGRPCInferenceServiceServer(server, repeater{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func TestAStreamedCallLastsUntilTheFinalFlag(t *testing.T) {
	caller := callerOf(t, dial(t, Options{Address: serveGRPC(t), Protocol: GRPC}), TargetOptions{})
	defer caller.Close()
	for _, want := range []string{"2 <nil>", "0 full", "2 <nil>"} {
		if outcome := caller.Call(t.Context()); fmt.Sprint(outcome.Responses, outcome.Err) != want {
			t.Errorf("got %+v, want %s", outcome, want)
		}
	}
}

func TestExplainsTheWrongPortOrModel(t *testing.T) {
	overHTTP, overGRPC := serveHTTP(t, "", http.NotFound), serveGRPC(t)
	for want, options := range map[string]Options{
		"speaks gRPC, not HTTP":          {Address: overGRPC},
		"did not answer in gRPC":         {Address: overHTTP, Protocol: GRPC},
		"model 'other' is not available": {Address: overHTTP},
		"not seem to be a KServe v2":     {Address: overHTTP, BasePath: "/elsewhere"},
	} {
		if _, err := dial(t, options).Model(t.Context(), "other", ""); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
