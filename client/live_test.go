package client_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"math"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"neso/client"
)

var live = flag.String("live", "", "neso or triton: the server at NESO_URL and NESO_GRPC_URL")

// The examples and the live tests are run by e2e/test_go_client.py, which starts the servers.
func TestMain(m *testing.M) {
	if flag.Parse(); *live == "" {
		_ = flag.Set("test.skip", "^(Example|TestLive)")
	}
	os.Exit(m.Run())
}

func overBoth(t *testing.T, test func(t *testing.T, c *client.Client, grpc bool)) {
	for _, variable := range []string{"NESO_URL", "NESO_GRPC_URL"} {
		t.Run(variable, func(t *testing.T) {
			c := connect(variable)
			defer c.Close()
			test(t, c, variable == "NESO_GRPC_URL")
		})
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func wantKind(t *testing.T, err, kind error) client.Error {
	t.Helper()
	failure, ok := errors.AsType[*client.Error](err)
	if !ok || !errors.Is(err, kind) {
		t.Fatalf("got %#v, want the kind %q", err, kind)
	}
	return *failure
}

func texts(model string, pairs ...string) *client.Request {
	r := &client.Request{Model: model}
	for pair := range slices.Chunk(pairs, 2) {
		r.Inputs = append(r.Inputs, client.NewTensor(pair[0], pair[1:]))
	}
	return r
}

func collect(ctx context.Context, c *client.Client, r *client.Request) (all []*client.Response, _ error) {
	for response, err := range c.InferStream(ctx, r) {
		if err != nil {
			return all, err
		}
		all = append(all, response)
	}
	return all, nil
}

func everyType() []client.Tensor {
	return []client.Tensor{
		client.NewTensor("IN_BOOL", []bool{true, false, true}),
		client.NewTensor("IN_INT8", []int8{math.MinInt8, math.MaxInt8}),
		client.NewTensor("IN_INT16", []int16{math.MinInt16, math.MaxInt16}),
		client.NewTensor("IN_INT32", []int32{math.MinInt32, math.MaxInt32}),
		client.NewTensor("IN_INT64", []int64{math.MinInt64, math.MaxInt64}),
		client.NewTensor("IN_UINT8", []uint8{math.MaxUint8}),
		client.NewTensor("IN_UINT16", []uint16{0, math.MaxUint16}),
		client.NewTensor("IN_UINT32", []uint32{0, math.MaxUint32}),
		client.NewTensor("IN_UINT64", []uint64{0, math.MaxUint64}),
		client.NewTensor("IN_FP32", []float32{0.1, float32(math.Inf(-1))}),
		client.NewTensor("IN_FP64", []float64{math.Pi, math.Inf(1)}),
		client.NewTensor("IN_BYTES", []string{"", `é " NaN`, "a\nb"}),
		client.NewTensor("IN_FP16", []client.Float16{client.ToFloat16(-1.5), client.ToFloat16(65504)}),
		client.NewTensor("IN_BF16", []client.BFloat16{client.ToBFloat16(3e38)}),
	}
}

func checkEcho(t *testing.T, response *client.Response, inputs []client.Tensor) {
	t.Helper()
	for _, want := range inputs {
		want.Name = strings.Replace(want.Name, "IN_", "OUT_", 1)
		got, _ := response.Tensor(want.Name)
		if got.Type != want.Type || !slices.Equal(got.Shape, want.Shape) || !bytes.Equal(got.Data, want.Data) {
			t.Errorf("got %.300v, want %.300v", got, want)
		}
	}
}

func TestLiveEveryType(t *testing.T) {
	overBoth(t, func(t *testing.T, c *client.Client, _ bool) {
		inputs, streamable := everyType(), everyType()
		if *live == "triton" { // its Python backend has no BF16, and its JSON no FP16
			inputs, streamable = inputs[:len(inputs)-1], inputs[:len(inputs)-2]
		}
		large := make([]float32, 1<<18)
		for i := range large {
			large[i] = float32(i)
		}
		for _, inputs := range [][]client.Tensor{
			inputs,
			{client.NewTensor("IN_BYTES", [][]byte{{0xff, 0}, nil}), client.NewTensor("IN_FP32", large)},
			{client.NewTensor("IN_INT32", []int32{})},
		} {
			response := must(c.Infer(t.Context(), &client.Request{Model: "echo", Version: "1", ID: `"é"`, Inputs: inputs}))
			equal(t, []string{response.Model, response.Version, response.ID}, []string{"echo", "1", `"é"`})
			checkEcho(t, response, inputs)
		}
		responses := must(collect(t.Context(), c, &client.Request{Model: "echo", Inputs: streamable}))
		equal(t, len(responses), 1)
		checkEcho(t, responses[0], streamable)
	})
}

func TestLiveParametersAndClasses(t *testing.T) {
	overBoth(t, func(t *testing.T, c *client.Client, _ bool) {
		r := texts("probe", "ACTION", "request")
		r.Parameters, r.Outputs = map[string]any{"n": -3, "on": true, "text": "é\n"}, []client.RequestedOutput{{Name: "REPORT"}}
		r.Priority, r.QueueTimeout, r.Header = 1, 5*time.Second, http.Header{"x-note": {"hello"}}
		var seen struct {
			Timeout    int
			Parameters map[string]any
			Outputs    []string
		}
		must(0, json.Unmarshal(must(client.Output[[]byte](must(c.Infer(t.Context(), r)), "REPORT"))[0], &seen))
		equal(t, []any{seen.Timeout, seen.Outputs}, []any{5_000_000, []string{"REPORT"}})
		equal(t, seen.Parameters, map[string]any{"n": -3.0, "on": true, "text": "é\n", "x-note": "hello"})

		row := []float32{1, 4, 2, 0}
		response := must(c.Infer(t.Context(), &client.Request{
			Model: "addsub", Outputs: []client.RequestedOutput{{Name: "SUM", Classes: 1}},
			Inputs: []client.Tensor{client.NewTensor("A", row, 1, 4), client.NewTensor("B", row, 1, 4)},
		}))
		if best := must(client.Output[string](response, "SUM")); len(best) != 1 || !strings.HasPrefix(best[0], "8.000000:1:") {
			t.Errorf("got the classes %q", best)
		}
	})
}

func TestLiveErrors(t *testing.T) {
	overBoth(t, func(t *testing.T, c *client.Client, _ bool) {
		for action, kind := range map[string]error{
			"INVALID_ARG": client.ErrInvalid, "NOT_FOUND": client.ErrNotFound, "UNAVAILABLE": client.ErrUnavailable,
			"UNSUPPORTED": client.ErrUnsupported, "INTERNAL": client.ErrFailed,
		} {
			_, err := c.Infer(t.Context(), texts("faulty", "ACTION", action))
			if failure := wantKind(t, err, kind); failure.Model != "faulty" || !strings.Contains(failure.Message, "as asked") {
				t.Errorf("got %#v", failure)
			}
		}
		_, err := c.Infer(t.Context(), texts("absent", "ACTION", ""))
		wantKind(t, err, client.ErrNotFound)
	})
}

func TestLiveDecoupled(t *testing.T) {
	overBoth(t, func(t *testing.T, c *client.Client, grpc bool) {
		for _, ending := range []string{"joined", "plain", "error"} {
			responses, err := collect(t.Context(), c, texts("speaker", "text_input", "a b", "ending", ending))
			var positions []int32
			for _, response := range responses {
				positions = append(positions, must(client.Output[int32](response, "position"))...)
			}
			equal(t, positions, []int32{0, 1})
			if ending != "error" {
				equal(t, err, nil)
			} else {
				equal(t, strings.Contains(wantKind(t, err, client.ErrFailed).Message, "lost for words"), true)
			}
		}
		equal(t, len(must(collect(t.Context(), c, texts("speaker", "text_input", "", "ending", "plain")))), 0)
		if *live == "triton" && !grpc {
			return // it does not cancel over HTTP
		}
		// The model goes on until it is cancelled, and e2e looks for that in the log.
		for _, err := range c.InferStream(t.Context(), texts("speaker", "text_input", "a", "ending", "cancelled")) {
			equal(t, err, nil)
			break
		}
	})
}

func TestLiveStreamOutlivesAFailedRequest(t *testing.T) {
	c := connect("NESO_GRPC_URL")
	defer c.Close()
	stream := must(c.OpenStream(t.Context(), nil))
	defer stream.Close()
	for _, r := range []*client.Request{texts("absent"), texts("faulty", "ACTION", "INTERNAL"), texts("echo", "IN_BYTES", "a")} {
		r.ID = r.Model
		must(0, stream.Send(r))
		response, err := stream.Recv()
		equal(t, []any{response.ID, response.Final, err == nil}, []any{r.ID, true, r.Model == "echo"})
	}
	stream.CloseSend()
	if response, err := stream.Recv(); response != nil || !errors.Is(err, io.EOF) {
		t.Errorf("got %v and %v at the end", response, err)
	}
	wantKind(t, stream.Send(texts("echo")), client.ErrInvalid)
}

func TestLiveSequences(t *testing.T) {
	overBoth(t, func(t *testing.T, c *client.Client, _ bool) {
		for model, s := range map[string]client.Sequence{"direct": {ID: 1 << 40}, "named": {Name: "a name"}} {
			if model == "named" && *live == "triton" {
				continue // 2.51 garbles the control input that holds a text id
			}
			for step := range int32(3) {
				s.Start, s.End = step == 0, step == 2
				r := &client.Request{Model: model, Sequence: s, Inputs: []client.Tensor{client.NewTensor("VALUE", []int32{5}, 1, 1)}}
				equal(t, must(client.Output[int32](must(c.Infer(t.Context(), r)), "TOTAL")), []int32{5 * (step + 1)})
			}
		}
	})
}

func TestLiveStatus(t *testing.T) {
	var configs []any
	overBoth(t, func(t *testing.T, c *client.Client, _ bool) {
		ctx := t.Context()
		equal(t, []bool{must(c.Live(ctx)), must(c.Ready(ctx)), must(c.ModelReady(ctx, "echo", "")), must(c.ModelReady(ctx, "echo", "9")), must(c.ModelReady(ctx, "absent", ""))},
			[]bool{true, true, true, false, false})
		server := must(c.ServerMetadata(ctx))
		equal(t, []any{server.Name, slices.Contains(server.Extensions, "sequence")}, []any{*live, true})
		equal(t, must(c.ModelMetadata(ctx, "direct", "")), &client.ModelMetadata{
			Name: "direct", Versions: []string{"1"}, Platform: "python",
			Inputs:  []client.TensorMetadata{{Name: "VALUE", Type: client.Int32, Shape: []int64{-1, 1}}},
			Outputs: []client.TensorMetadata{{Name: "TOTAL", Type: client.Int32, Shape: []int64{-1, 1}}, {Name: "CONTROLS", Type: client.Bytes, Shape: []int64{-1, 1}}},
		})
		speaker, stateful := must(c.ModelConfig(ctx, "speaker", "")), must(c.ModelConfig(ctx, "direct", "1"))
		equal(t, speaker, &client.ModelConfig{Decoupled: true, OptionalInputs: []string{"ending"}, JSON: speaker.JSON})
		equal(t, stateful, &client.ModelConfig{Stateful: true, MaxBatchSize: 2, JSON: stateful.JSON})
		var config map[string]any
		must(0, json.Unmarshal(stateful.JSON, &config))
		configs = append(configs, []any{config["input"].([]any)[0].(map[string]any)["dims"], config["sequence_batching"].(map[string]any)["control_input"]})

		before := must(c.Statistics(ctx, "addsub", ""))[0]
		rows := make([]float32, 12)
		must(c.Infer(ctx, &client.Request{Model: "addsub", Inputs: []client.Tensor{client.NewTensor("A", rows, 3, 4), client.NewTensor("B", rows, 3, 4)}}))
		after := before
		for range 500 { // Triton counts after it answers
			if after = must(c.Statistics(ctx, "addsub", "1"))[0]; after.Executions > before.Executions && after.Success.Count > before.Success.Count {
				break
			}
			time.Sleep(10 * time.Millisecond)
		}
		equal(t, []uint64{after.Rows - before.Rows, after.Success.Count - before.Success.Count}, []uint64{3, 1})
		if after.ComputeInfer.Total <= 0 || time.Since(after.LastInference).Abs() > time.Hour || !slices.ContainsFunc(after.Batches, func(b client.BatchStatistics) bool { return b.Size == 3 }) {
			t.Errorf("got %+v", after)
		}
		equal(t, len(must(c.Statistics(ctx, "", ""))) > 1, true)
	})
	equal(t, configs[1], configs[0])
}

func TestLiveControl(t *testing.T) {
	overBoth(t, func(t *testing.T, c *client.Client, grpc bool) {
		ctx, name := t.Context(), map[bool]string{false: "over_http", true: "over_grpc"}[grpc]
		files := map[string][]byte{"1/model.py": must(os.ReadFile("../e2e/differential/models/echo.py"))}
		config := bytes.ReplaceAll(must(c.ModelConfig(ctx, "echo", "")).JSON, []byte(`"name":"echo"`), []byte(`"name":"`+name+`"`))
		must(0, c.Load(ctx, name, &client.LoadOptions{Config: config, Files: files}))
		equal(t, slices.Contains(must(c.Models(ctx)), client.ModelState{Name: "echo", Version: "1", State: "READY"}), true)
		r := texts(name, "IN_BYTES", "a")
		checkEcho(t, must(c.Infer(ctx, r)), r.Inputs)
		must(0, c.Unload(ctx, name, &client.UnloadOptions{Dependents: true}))
		equal(t, must(c.ModelReady(ctx, name, "")), false)
		equal(t, c.Load(ctx, "absent", nil) != nil, true)
	})
}

func TestLivePushAndRollback(t *testing.T) {
	overBoth(t, func(t *testing.T, c *client.Client, grpc bool) {
		ctx, sources := t.Context(), "../e2e/differential/models/echo"
		files := fstest.MapFS{"model.py": {Data: must(os.ReadFile(sources + ".py"))}}
		first, err := c.Push(ctx, "pushed", files, &client.PushOptions{ModelFiles: fstest.MapFS{"config.pbtxt": {Data: must(os.ReadFile(sources + ".pbtxt"))}}})
		if grpc {
			wantKind(t, err, client.ErrUnsupported)
			return
		} else if *live == "triton" {
			equal(t, err != nil, true)
			return
		}
		equal(t, []string{must(first, err), must(c.Push(ctx, "pushed", files, &client.PushOptions{Version: "5"})), must(c.Rollback(ctx, "pushed", ""))}, []string{"1", "5", "1"})
		equal(t, must(c.Infer(ctx, texts("pushed", "IN_BYTES", "a"))).Version, "1")
		_, err = c.Push(ctx, "pushed", os.DirFS("absent"), nil)
		wantKind(t, err, os.ErrNotExist)
	})
}
