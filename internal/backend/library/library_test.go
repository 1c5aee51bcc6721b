package library_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"neso/internal/backend"
	"neso/internal/backend/backendtest"
	"neso/internal/infer"
	"neso/internal/observe"
	"neso/internal/sched"
	"neso/internal/tensor"
)

const decoupled = "model_transaction_policy { decoupled: true }"

// The probe aborts if an instance is ever called on another's thread, so this checks that too.
func TestContract(t *testing.T) {
	b, probe := newBackend(t, &observe.Custom{})
	backendtest.Run(t, backendtest.Subject{Backend: b, File: probeFile, Content: probe, Settings: backendLine})
}

func TestCrashCostsOneBatch(t *testing.T) {
	r := newRig(t, tensors)
	if err := r.infer(r.request("crash", 1)).Err; err == nil || !strings.Contains(err.Error(), "segmentation fault") {
		t.Fatalf("got %v", err)
	}
	r.expect(r.infer(r.request("", 2)), "SUM", 4)
	if losses := r.instance.(sched.Forgetful).Losses(); losses != 1 {
		t.Errorf("the scheduler of sequences is told of %d losses", losses)
	}
}

func TestRefusalNamesTheLibrary(t *testing.T) {
	_, err := tryRig(t, tensors+`parameters { key: "refuse" value {} }`)
	if infer.CodeOf(err) != infer.InvalidArgument || !strings.Contains(err.Error(), probeFile) || !strings.Contains(err.Error(), "the probe refuses") {
		t.Errorf("got %v", err)
	}
}

func TestLibraryCompletesTheConfiguration(t *testing.T) {
	cfg := newRig(t, "").config
	if cfg.GetMaxBatchSize() != 5 || cfg.GetInput()[0].GetName() != "A" || cfg.GetInstanceGroup()[0].GetCount() != 3 {
		t.Errorf("got %v", cfg)
	}
}

func TestStream(t *testing.T) {
	r := newRig(t, tensors+decoupled)
	const count = 100 // several windows
	next := r.start(r.request("stream", count))
	r.expect(r.infer(r.request("", 1)), "SUM", 2) // a slow reader holds up no other
	for i := range count {
		r.expect(next(), "SUM", float32(i))
	}
	if last := next(); !last.Final || last.Err != nil || len(last.Outputs) > 0 {
		t.Errorf("it ended with %+v", last)
	}

	endless := r.request("stream", 1e9)
	ctx, cancel := context.WithCancel(t.Context())
	endless.Context = ctx
	next = r.start(endless)
	response := next()
	for cancel(); !response.Final; {
		response = next()
	}
	if infer.CodeOf(response.Err) != infer.Cancelled {
		t.Errorf("it ended with %+v", response)
	}
	r.awaitLog("the stream was cancelled")
}

func TestStreamEndsBeforeItsExecution(t *testing.T) {
	r := newRig(t, tensors+decoupled)
	r.otherIsDown.Store(true)
	request := r.request("linger", 1)
	ended := make(chan error, 1)
	request.Sink = infer.SinkFunc(func(response infer.Response) {
		r.otherIsDown.Store(false)
		ended <- response.Err
	})
	go r.instance.Execute(infer.NewBatch([]*infer.Request{request}))
	select {
	case err := <-ended:
		must(t, err)
	case <-time.After(time.Minute):
		t.Error("the final response waited for Execute to return")
		r.otherIsDown.Store(false)
	}
}

func TestPlainModelAnswersOnce(t *testing.T) {
	r := newRig(t, tensors)
	if response := r.infer(r.request("twice", 1)); !response.Final || response.Err == nil || !strings.Contains(response.Err.Error(), "decoupled: true") {
		t.Errorf("two responses gave %+v", response)
	}
	response := r.infer(r.request("stream", 1))
	if r.expect(response, "SUM", 0); !response.Final {
		t.Error("a response and its final flag came apart")
	}
}

func TestLargeInputLastsUntilReleased(t *testing.T) {
	r := newRig(t, tensors)
	for i := float32(0); i < 4; i++ {
		// A segment that was given back with the answer would hold the present request's values.
		r.expect(r.infer(r.request("keep", slices.Repeat([]float32{i + 1}, 1<<16)...)), "SUM", i)
	}
}

func TestParameters(t *testing.T) {
	r := newRig(t, tensors)
	request := r.request("parameters", 1)
	request.Parameters = infer.Parameters{{Key: "text", Value: "é\n"}, {Key: "int", Value: int64(-3)}, {Key: "flag", Value: true}, {Key: "real", Value: 2.0}}
	request.Sequence = infer.Sequence{ID: "talk", End: true}
	want := append(slices.Clone(request.Parameters), infer.Parameter{Key: "talk", Value: int64(2)})
	if response := r.infer(request); !slices.Equal(response.Parameters, want) {
		t.Errorf("got %+v, want %v", response, want)
	}
}

func TestStateLeavesAsAnOutput(t *testing.T) {
	r := newRig(t, tensors+`sequence_batching { state { input_name: "TOTAL" output_name: "NEXT_TOTAL" data_type: TYPE_FP32 dims: 1 } }`)
	request := r.request("accumulate", 2)
	request.Inputs, request.Sequence.ID = append(request.Inputs, floats("TOTAL", 40)), uint64(1)
	response := r.infer(request)
	r.expect(response, "SUM", 40)
	r.expect(response, "NEXT_TOTAL", 42)
}

func TestCallsToOtherModels(t *testing.T) {
	r := newRig(t, tensors)
	arrived := make(chan *infer.Request, 1)
	r.submit = func(call *infer.Request) error {
		switch x := tensor.View[float32](call.Inputs[0].Data)[0]; {
		case call.Model != "other" || call.Version != infer.Latest || x < 0:
			return infer.Errorf(infer.NotFound, "no such model")
		case x == 0:
			arrived <- call
		default:
			call.Version = 7
			for range 40 {
				call.Sink.Send(infer.Response{Outputs: []tensor.Tensor{floats("Y", x)}})
			}
			call.Answer([]tensor.Tensor{floats("Y", float32(call.Origin.Depth))})
		}
		return nil
	}
	for _, behaviour := range []string{"call", "call from a thread"} {
		nested := r.request(behaviour, 100)
		nested.Origin = &infer.Origin{Depth: 4}
		r.expect(r.infer(nested), "SUM", (40*100+5)*7)

		if err := r.infer(r.request(behaviour, -1)).Err; infer.CodeOf(err) != infer.NotFound {
			t.Errorf("%s: got %v", behaviour, err)
		}

		abandoned := r.request(behaviour, 0)
		ctx, cancel := context.WithCancel(t.Context())
		abandoned.Context = ctx
		go func() {
			call := <-arrived
			cancel()
			<-call.Context.Done()
			fmt.Fprintln(r, behaviour+" was cancelled")
			call.Fail(call.Context.Err())
		}()
		r.infer(abandoned)
		r.awaitLog(behaviour + " was cancelled")
	}
}

func TestModelControl(t *testing.T) {
	r := newRig(t, tensors)
	response := r.infer(r.request("control", 1))
	r.expect(response, "SUM", 1)
	if text, _ := response.Parameters[0].Value.(string); !strings.HasPrefix(text, `{"name":"other",`) {
		t.Errorf("the configuration is %s", text)
	}
	r.awaitLog("load other {{} map[1/weights:[0 255]]}\nunload other true")
}

func TestReports(t *testing.T) {
	r := newRig(t, tensors)
	registry := prometheus.NewRegistry()
	registry.MustRegister(&r.metrics)
	ready := r.instance.(backend.Prober).Ready

	request := r.request("", 1)
	r.expect(r.infer(request), "SUM", 2)
	if b := request.Batch; b.ComputeEnd.Sub(b.ComputeStart) != 5*time.Microsecond || b.ComputeStart.Before(b.Start) {
		t.Errorf("the probe reports 5µs of work, and the batch is %+v", b)
	}
	wasReady := ready(t.Context())
	if r.infer(r.request("fall ill", 1)); !wasReady || ready(t.Context()) {
		t.Errorf("ready went from %t to %t", wasReady, ready(t.Context()))
	}
	families, err := registry.Gather()
	must(t, err)
	if metric := families[0].GetMetric()[0]; metric.GetCounter().GetValue() != 2 || metric.GetLabel()[0].GetValue() != "batch" {
		t.Errorf("got %v", families)
	}

	r.close()
	r.awaitLog(`msg="model log" message=finalized at=probe.cc:`)
	if families, _ = registry.Gather(); len(families) > 0 {
		t.Errorf("the model left %v", families)
	}
}

// What a dead worker added to a gauge, nobody is left to take away.
func TestCrashKeepsCountersAndRenewsGauges(t *testing.T) {
	r := newRig(t, tensors)
	registry := prometheus.NewRegistry()
	registry.MustRegister(&r.metrics)
	r.infer(r.request("crash", 1))
	r.expect(r.infer(r.request("", 1)), "SUM", 2)

	families, err := registry.Gather()
	must(t, err)
	executions, workers := families[0].GetMetric()[0].GetCounter().GetValue(), families[1].GetMetric()[0].GetGauge().GetValue()
	if executions != 2 || workers != 1 {
		t.Errorf("got %v executions and %v workers, want 2 and 1", executions, workers)
	}
}

// Otherwise they would pile up in the worker without end.
func TestReportsWaitForAServerThatFallsBehind(t *testing.T) {
	r := newRig(t, tensors)
	registry := prometheus.NewRegistry()
	registry.MustRegister(&r.metrics)
	const count = 10_000
	r.logDelay.Store(int64(time.Second))
	response := r.infer(r.request("count", count))
	r.logDelay.Store(0)
	must(t, response.Err)
	if took := tensor.View[float32](response.Outputs[0].Data)[0]; took < 1 {
		t.Errorf("the library was done in %v s, while the server read nothing for 1 s", took)
	}
	families, err := registry.Gather()
	must(t, err)
	if got := families[0].GetMetric()[0].GetCounter().GetValue(); got != count+1 {
		t.Errorf("counted %v, want %d and one execution", got, count)
	}
}

// The server stops waiting for an instance that is slow to close, and goes on to the model.
func TestModelIsFinalizedAfterItsInstances(t *testing.T) {
	r := newRig(t, tensors)
	r.infer(r.request("close slowly", 1))
	var closing sync.WaitGroup
	r.close = closing.Wait
	closing.Go(func() { _ = r.instance.Close() })
	r.awaitLog("message=closing")
	must(t, r.model.Close())
	r.awaitLog("message=finalized")
}

// BenchmarkRoundTrip is the cost of a batch of one small request.
func BenchmarkRoundTrip(b *testing.B) {
	r := newRig(b, tensors)
	request, answered := r.request("", make([]float32, 16)...), make(chan error, 1)
	request.Sink = infer.SinkFunc(func(response infer.Response) { answered <- response.Err })
	for b.Loop() {
		r.instance.Execute(infer.NewBatch([]*infer.Request{request}))
		must(b, <-answered)
	}
}

type countedLender struct{ loans atomic.Int32 }

func (l *countedLender) Lend() func() {
	l.loans.Add(1)
	return func() { l.loans.Add(-1) }
}

// Otherwise two instances could hold all of a resource that the model they call needs.
func TestCallOfUnknownBatchLendsResources(t *testing.T) {
	r := newRig(t, tensors)
	second, err := r.model.NewInstance(t.Context(), backend.InstanceSpecs(r.config, r.model.Describe())[0])
	must(t, err)
	defer second.Close()
	calls := make(chan *infer.Request)
	r.submit = func(call *infer.Request) error { calls <- call; return nil }

	var lender countedLender
	var last *infer.Request
	for _, instance := range []backend.Instance{r.instance, second} {
		request := r.request("wait for a thread's call", 1)
		request.Sink = infer.SinkFunc(func(infer.Response) {})
		b := infer.NewBatch([]*infer.Request{request})
		b.Lender = &lender
		go instance.Execute(b)
		last = <-calls
		defer last.Answer([]tensor.Tensor{floats("Y", 1)})
	}
	if last.Origin.Lender == nil {
		t.Fatal("nothing is lent")
	}
	takeBack := last.Origin.Lender.Lend()
	lent := lender.loans.Load()
	if takeBack(); lent != 2 || lender.loans.Load() != 0 {
		t.Errorf("%d executions lent, and %d did not take back", lent, lender.loans.Load())
	}
}

func TestRestartRefusesAReplacedLibrary(t *testing.T) {
	r := newRig(t, tensors)
	must(t, os.Chtimes(r.library, time.Time{}, time.Unix(1, 0)))
	r.infer(r.request("crash", 1))
	select {
	case <-r.unfit:
	case <-time.After(time.Minute):
		t.Error("the server was not asked to load the model anew")
	}
}
