package batching

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.NewTextHandler(io.Discard, nil)))
	goleak.VerifyTestMain(m)
}

type (
	shape   = tensor.Shape
	tensors = []tensor.Tensor
)

// xToY is a model whose output y has the shape of its input x.
const xToY = `max_batch_size: 8 input { name: "x" dims: -1 } output { name: "y" dims: -1 }`

func parseConfig(t testing.TB, text string) *pb.ModelConfig {
	t.Helper()
	cfg := &pb.ModelConfig{}
	if err := prototext.Unmarshal([]byte(`name: "m" `+text), cfg); err != nil {
		t.Fatal(err)
	}
	return cfg
}

func ints(name string, dims shape, values ...int32) tensor.Tensor {
	return tensor.Tensor{Name: name, Type: tensor.Int32, Shape: dims, Data: tensor.AsBytes(values)}
}

func texts(name string, dims shape, values ...string) tensor.Tensor {
	t := tensor.Tensor{Name: name, Type: tensor.Bytes, Shape: dims}
	for _, value := range values {
		t.Data = tensor.AppendString(t.Data, value)
	}
	return t
}

// show writes tensors as "name[shape]=[values]".
func show(list tensors) string {
	var parts []string
	for _, t := range list {
		var values string
		switch t.Type {
		case tensor.Bytes:
			values = fmt.Sprintf("%q", slices.Collect(tensor.Strings(t.Data)))
		case tensor.FP32:
			values = fmt.Sprintf("%.1f", tensor.View[float32](t.Data))
		default:
			values = fmt.Sprint(tensor.View[int32](t.Data))
		}
		parts = append(parts, fmt.Sprintf("%s%v=%s", t.Name, t.Shape, values))
	}
	return strings.Join(parts, " ")
}

// echo returns a copy of the first input as every output.
func echo(_ context.Context, inputs tensors, names []string) (outputs tensors, err error) {
	for _, name := range names {
		outputs = append(outputs, tensor.Tensor{Name: name, Type: inputs[0].Type, Shape: inputs[0].Shape, Data: bytes.Clone(inputs[0].Data)})
	}
	return outputs, nil
}

func returning(outputs ...tensor.Tensor) Run {
	return func(context.Context, tensors, []string) (tensors, error) { return slices.Clone(outputs), nil }
}

// request takes its rows from its first input.
func request(inputs ...tensor.Tensor) *infer.Request {
	return &infer.Request{Context: context.Background(), Inputs: inputs, Rows: int(inputs[0].Shape[0])}
}

func wanting(r *infer.Request, names ...string) *infer.Request {
	for _, name := range names {
		r.Outputs = append(r.Outputs, infer.RequestedOutput{Name: name})
	}
	return r
}

type failer interface {
	Errorf(format string, args ...any)
}

// execute returns each request's response. It checks that there is exactly one,
// and that the batch's times do not change once any has been sent.
func execute(t failer, m *Merger, requests ...*infer.Request) []infer.Response {
	b := infer.NewBatch(requests)
	responses := make([]infer.Response, len(requests))
	var seen []infer.Batch
	for i, r := range requests {
		r.Sink = infer.SinkFunc(func(response infer.Response) {
			responses[i], seen = response, append(seen, *b)
			*r = infer.Request{} // any later use panics
		})
	}
	m.Execute(b)
	for i, response := range responses {
		switch {
		case !response.Final:
			t.Errorf("request %d has no final response", i)
		case !seen[0].ComputeEnd.Equal(b.ComputeEnd) || !seen[0].ComputeStart.Equal(b.ComputeStart):
			t.Errorf("the batch was stamped after its first response")
		case response.Err == nil && (b.ComputeStart.Before(b.Start) || b.ComputeEnd.Before(b.ComputeStart)):
			t.Errorf("the batch's times are out of order: %+v", b)
		}
	}
	return responses
}

// wantResponses takes outputs as show writes them, or "error: " and part of a message.
func wantResponses(t *testing.T, responses []infer.Response, want ...string) {
	t.Helper()
	for i, response := range responses {
		phrase, failure := strings.CutPrefix(want[i], "error: ")
		switch got := show(response.Outputs); {
		case failure && response.Err != nil && strings.Contains(response.Err.Error(), phrase) && got == "":
		case response.Err == nil && got == want[i]:
		default:
			t.Errorf("request %d: got %s with error %v, want %s", i, got, response.Err, want[i])
		}
	}
}
