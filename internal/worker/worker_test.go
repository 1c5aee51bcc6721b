package worker

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"neso/internal/backend"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

func testOptions(log io.Writer) Options {
	return Options{
		Spec:   backend.Spec{Name: "m", Config: &pb.ModelConfig{}, Log: slog.New(slog.NewTextHandler(log, nil))},
		Launch: Command(func() *exec.Cmd { return self("worker") }),
		Setup:  func(ctx context.Context, l *Link) error { return l.Call(ctx, "streamed", nil, nil) },
	}
}

type lockedLog struct {
	sync.Mutex
	text bytes.Buffer
}

func (l *lockedLog) Write(p []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.text.Write(p)
}

func (l *lockedLog) String() string {
	l.Lock()
	defer l.Unlock()
	return l.text.String()
}

func start(t *testing.T, adjust func(*Options)) (*Worker, *lockedLog) {
	log := &lockedLog{}
	opts := testOptions(log)
	if adjust != nil {
		adjust(&opts)
	}
	w, err := Start(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Close)
	return w, log
}

func send(ctx context.Context, w *Worker, r infer.Request) chan infer.Response {
	responses := make(chan infer.Response, 1)
	r.Context, r.Model = ctx, "m"
	r.Sink = infer.SinkFunc(func(response infer.Response) { responses <- response })
	w.Execute(0, infer.NewBatch([]*infer.Request{&r}))
	return responses
}

func ask(t *testing.T, w *Worker, id string) error {
	response := <-send(t.Context(), w, infer.Request{ID: id})
	response.Release()
	return response.Err
}

func wantText(t *testing.T, got any, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(fmt.Sprint(got), phrase) {
			t.Errorf("%v\nlacks %q", got, phrase)
		}
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain for " + what)
		}
	}
}

func filled(name string, size int) tensor.Tensor {
	return tensor.Tensor{Name: name, Type: tensor.Uint8, Shape: tensor.Shape{int64(size)}, Data: bytes.Repeat([]byte(name[:1]), size)}
}

func TestTensorsAndParametersComeBackAsSent(t *testing.T) {
	w, log := start(t, nil)
	inputs := []tensor.Tensor{filled("a\"é", 0), filled("b", 3), filled("c", maxInlineSize), filled("d", maxInlineSize+1), filled("e", 5<<20)}
	for i := range 40 {
		inputs = append(inputs, filled("f"+strconv.Itoa(i), maxInlineSize)) // more than the socket holds
	}
	parameters := infer.Parameters{
		{Key: "z", Value: true},
		{Key: "big", Value: uint64(math.MaxUint64)},
		{Key: "int", Value: int64(-3)},
		{Key: "whole", Value: 2.0},
		{Key: "text", Value: "a\x00\n"},
	}
	for range 3 {
		response := <-send(t.Context(), w, infer.Request{Inputs: inputs, Parameters: parameters, Sequence: infer.Sequence{ID: "s"}})
		if diff := cmp.Diff(append(parameters, infer.Parameter{Key: "sequence", Value: "s"}), response.Parameters); diff != "" || response.Err != nil {
			t.Fatal(response.Err, diff)
		}
		for i, want := range inputs {
			got := response.Outputs[i]
			if shared := got.Place().Memory == tensor.Shared; got.Name != want.Name || !bytes.Equal(got.Data, want.Data) || !got.Aligned() || shared != (len(want.Data) > maxInlineSize) {
				t.Errorf("%s came back as %s, with %d bytes in %v", want.Name, got.Name, len(got.Data), got.Place())
			}
		}
		response.Release()
	}

	kept := <-send(t.Context(), w, infer.Request{Inputs: inputs, Outputs: []infer.RequestedOutput{{Name: "e"}}})
	w.Close()
	if len(kept.Outputs) != 1 || !bytes.Equal(kept.Outputs[0].Data, inputs[4].Data) {
		t.Error("an output did not outlive its worker")
	}
	kept.Release()
	eventually(t, "the worker's last output", func() bool { return strings.Contains(log.String(), "finalized") })
	if maps, _ := os.ReadFile("/proc/self/maps"); bytes.Contains(maps, []byte("neso-tensor")) {
		t.Error("a segment is still mapped")
	}
}

func TestAFailureCostsOnlyTheBatchInFlight(t *testing.T) {
	w, log := start(t, func(opts *Options) {
		opts.Spec.Config.Parameters = map[string]*pb.ModelParameter{"neso.hang_timeout": {StringValue: "1s"}}
	})
	for id, want := range map[string]string{
		"crash":   "model 'm': its worker process ended (signal: killed)",
		"hang":    "killed after 1s without an answer",
		"garbage": "sent a malformed frame",
		"short":   "malformed output 'y': expected 36 bytes",
	} {
		err := ask(t, w, id)
		if wantText(t, err, want); infer.CodeOf(err) != infer.Internal {
			t.Errorf("%s: code %d", id, infer.CodeOf(err))
		}
		if err := ask(t, w, "echo"); err != nil {
			t.Errorf("after %s: %v", id, err)
		}
	}
	wantText(t, log, `output="about to crash"`)
}

func TestAWorkerThatCannotStartSaysWhyAndKeepsTrying(t *testing.T) {
	var broken atomic.Bool
	adjust := func(opts *Options) {
		setup := opts.Setup
		opts.Setup = func(ctx context.Context, l *Link) error {
			if broken.Load() {
				return l.Call(ctx, "exit", nil, nil)
			}
			return setup(ctx, l)
		}
	}
	w, _ := start(t, adjust)
	broken.Store(true)
	_ = ask(t, w, "crash")
	err := ask(t, w, "echo")
	if wantText(t, err, "fails to restart", "exit status 3", "no such module"); infer.CodeOf(err) != infer.Unavailable || w.Alive() {
		t.Errorf("code %d, alive %t", infer.CodeOf(err), w.Alive())
	}

	broken.Store(false)
	eventually(t, "the restart", w.Alive)
	if err := ask(t, w, "echo"); err != nil {
		t.Error(err)
	}
}

func TestRequestsWaitOutAFewKilledRestarts(t *testing.T) {
	var kills atomic.Int32
	w, _ := start(t, func(opts *Options) {
		setup := opts.Setup
		opts.Setup = func(ctx context.Context, l *Link) error {
			if kills.Add(-1) >= 0 {
				return l.Call(ctx, "kill", nil, nil)
			}
			return setup(ctx, l)
		}
	})
	kills.Store(backend.InterruptedRetries)
	_ = ask(t, w, "crash")
	if err := ask(t, w, "echo"); err != nil {
		t.Error(err)
	}

	kills.Store(math.MaxInt32)
	_ = ask(t, w, "crash")
	wantText(t, ask(t, w, "echo"), "fails to restart", "signal: killed")
}

func TestCancellationReachesTheWorker(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	w, _ := start(t, func(opts *Options) {
		opts.Methods = Methods{"waiting": Handle(func(context.Context, any) (any, error) {
			cancel()
			return nil, nil
		})}
	})
	if response := <-send(ctx, w, infer.Request{ID: "wait"}); infer.CodeOf(response.Err) != infer.Cancelled {
		t.Errorf("got %v", response.Err)
	}
}

func TestASlowReaderHoldsBackItsStreamAndNoOther(t *testing.T) {
	w, _ := start(t, nil)
	responses := send(t.Context(), w, infer.Request{ID: "stream"})
	var streamed int
	count := func() bool { return w.Call(t.Context(), "streamed", nil, &streamed) == nil && streamed > window }
	eventually(t, "the window to fill", count)
	if err := ask(t, w, "echo"); err != nil || !count() || streamed != window+cap(responses) {
		t.Errorf("%d responses were sent unread, and another request got %v", streamed, err)
	}
	for i := range 100 {
		if response := <-responses; response.Final || response.Parameters[0].Value != strconv.Itoa(i) {
			t.Fatalf("response %d is %+v", i, response)
		}
	}
	if response := <-responses; !response.Final || response.Err != nil {
		t.Errorf("the last is %+v", response)
	}
}

func TestAnAbandonedBatchGetsAGraceThatFitsTheModel(t *testing.T) {
	for _, c := range []struct {
		longest, since time.Duration
		wanted         int
		hung           bool
	}{{0, 9 * time.Second, 0, false}, {0, 11 * time.Second, 0, true}, {0, time.Minute, 1, false}, {20 * time.Second, time.Minute, 0, false}} {
		l := &Link{born: time.Now().Add(-c.since), longest: c.longest, batches: map[uint64]*batch{1: {executing: true, wanted: c.wanted}}}
		if err := l.hung(time.Hour, abandonedGrace); (err != nil) != c.hung {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestNoProcessOutlivesAKilledServer(t *testing.T) {
	server := self("server")
	output, _ := server.StdoutPipe()
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	var worker, grandchild int
	_, err := fmt.Fscan(output, &worker, &grandchild)
	_ = server.Process.Kill()
	_ = server.Wait()
	if err != nil {
		t.Fatal(err)
	}
	for _, pid := range []int{worker, grandchild} {
		eventually(t, "the process to end", func() bool {
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
			return err != nil || bytes.Contains(status, []byte(") Z "))
		})
	}
}

func FuzzFrame(f *testing.F) {
	sample, _ := (&Link{}).appendMessage(nil, message{id: 1, tensors: []tensor.Tensor{filled("x", 5)}, extras: &extras{ID: "i", SequenceID: scalar{"s"}}})
	f.Add(sample)
	f.Fuzz(func(t *testing.T, body []byte) {
		l := &Link{layouts: map[string]*layout{}}
		m, err := l.readMessage(&cursor{rest: body})
		total := 0
		for i := range m.tensors {
			total += len(m.tensors[i].Data)
			_ = m.tensors[i].Check()
		}
		if _ = m.extras.fill(&infer.Request{}); err == nil && total > len(body) {
			t.Errorf("%d bytes of tensors from a frame of %d", total, len(body))
		}
	})
}
