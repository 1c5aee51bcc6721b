package sequence

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/cpu"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched"
	"neso/internal/tensor"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

const ms = time.Millisecond

func parseConfig(t testing.TB, text string) *pb.ModelConfig {
	t.Helper()
	cfg := &pb.ModelConfig{}
	if err := prototext.Unmarshal([]byte(`name: "m" `+text), cfg); err != nil {
		t.Fatal(err)
	}
	if batching := cfg.GetSequenceBatching(); batching.GetMaxSequenceIdleMicroseconds() == 0 {
		batching.MaxSequenceIdleMicroseconds = 1e6
	}
	return cfg
}

type executorFunc func(*infer.Batch)

func (f executorFunc) Execute(b *infer.Batch) { f(b) }

// taking returns a model that answers a batch after d.
func taking(d time.Duration) executorFunc {
	return func(b *infer.Batch) {
		time.Sleep(d)
		for _, r := range b.Requests {
			r.Answer(nil)
		}
	}
}

// later returns a model that runs on after Execute has returned.
func later(model executorFunc) executorFunc { return func(b *infer.Batch) { go model(b) } }

// A rig is a scheduler on fake time that writes down what happens and when.
type rig struct {
	*Scheduler
	t     *testing.T
	start time.Time
	holds atomic.Int64

	mu        sync.Mutex
	batches   []string // "TIME ROWS", with "-" for padding
	responses []string // "TIME ID OUTCOME"
	errs      map[string]error
}

func withRig(t *testing.T, config string, test func(*rig), models ...executorFunc) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		g := &rig{t: t, start: time.Now(), errs: map[string]error{}}
		var instances []sched.Executor
		for _, model := range models {
			instances = append(instances, executorFunc(func(b *infer.Batch) {
				var rows []string
				for _, r := range b.Requests {
					if r.Sequence.ID == nil {
						rows = append(rows, "-")
					} else {
						rows = append(rows, r.ID)
					}
				}
				g.note(&g.batches, strings.Join(rows, " "))
				model(b)
			}))
		}
		var err error
		g.Scheduler, err = New(Options{
			Config: parseConfig(t, config), Instances: instances, Gate: cpu.NewBudget(len(models)).NewShare(),
			Hold: counting(&g.holds), Log: slog.Default(),
		})
		if err != nil {
			t.Fatal(err)
		}
		test(g)
		g.Close()
		time.Sleep(time.Hour)
		if holds := g.holds.Load(); holds != 0 {
			t.Errorf("%d holds are left", holds)
		}
	})
}

func counting(count *atomic.Int64) func() func() {
	return func() func() {
		count.Add(1)
		return func() { count.Add(-1) }
	}
}

func (g *rig) note(log *[]string, text string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	*log = append(*log, strings.TrimSpace(fmt.Sprint(time.Since(g.start), " ", text)))
}

var outcomes = map[infer.Code]string{infer.Unavailable: "unavailable", infer.Cancelled: "cancelled", infer.Internal: "internal"}

// request reads a word such as "[a1": request a1 of sequence a, with "[" for START
// and "]" for END.
func (g *rig) request(word string, inputs ...tensor.Tensor) *infer.Request {
	id := strings.Trim(word, "[]")
	r := &infer.Request{Context: context.Background(), ID: id, Rows: 1, Inputs: inputs}
	r.Sequence = infer.Sequence{ID: id[:1], Start: word[0] == '[', End: strings.HasSuffix(word, "]")}
	r.Sink = infer.SinkFunc(func(response infer.Response) {
		g.Pending() // deadlocks if sinks run under the lock
		outcome := show(response.Outputs)
		switch {
		case response.Err != nil:
			outcome = outcomes[infer.CodeOf(response.Err)]
			g.mu.Lock()
			g.errs[id] = response.Err
			g.mu.Unlock()
		case !response.Final:
			outcome = "part " + outcome
		}
		g.note(&g.responses, id+" "+outcome)
	})
	return r
}

// submit sends each request, and lets the scheduler settle in between.
func (g *rig) submit(requests ...*infer.Request) {
	g.t.Helper()
	for _, r := range requests {
		if err := g.Submit(r); err != nil {
			g.t.Fatalf("request %s: %v", r.ID, err)
		}
		synctest.Wait()
	}
}

func (g *rig) send(words string) {
	g.t.Helper()
	for word := range strings.FieldsSeq(words) {
		g.submit(g.request(word))
	}
}

func (g *rig) cancellable(word string) (cancel func()) {
	g.t.Helper()
	r := g.request(word)
	r.Context, cancel = context.WithCancel(r.Context)
	g.submit(r)
	return cancel
}

func (g *rig) wantBatches(want ...string)   { g.t.Helper(); g.want("batches", &g.batches, want) }
func (g *rig) wantResponses(want ...string) { g.t.Helper(); g.want("responses", &g.responses, want) }

func (g *rig) want(what string, log *[]string, want []string) {
	g.t.Helper()
	time.Sleep(time.Hour)
	g.mu.Lock()
	defer g.mu.Unlock()
	if !slices.Equal(*log, want) {
		g.t.Errorf("%s:\n got %q\nwant %q", what, *log, want)
	}
}

func wantError(t *testing.T, err error, code infer.Code, phrase string) {
	t.Helper()
	if err == nil || infer.CodeOf(err) != code || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got error %v, want one with code %d and %q", err, code, phrase)
	}
}

// ints returns a tensor of one row.
func ints(name string, values ...int32) tensor.Tensor {
	return tensor.Tensor{Name: name, Type: tensor.Int32, Shape: tensor.Shape{1, int64(len(values))}, Data: tensor.AsBytes(values)}
}

func valuesOf(tensors []tensor.Tensor, name string) []int32 {
	return slices.Clone(tensor.View[int32](tensor.Find(tensors, name).Data))
}

// show writes tensors as "name=[values]".
func show(tensors []tensor.Tensor) string {
	var parts []string
	for _, t := range tensors {
		var values any
		switch t.Type {
		case tensor.Bytes:
			values = fmt.Sprintf("%q", slices.Collect(tensor.Strings(t.Data)))
		case tensor.Bool:
			values = tensor.View[bool](t.Data)
		case tensor.FP32:
			values = tensor.View[float32](t.Data)
		case tensor.Int64, tensor.Uint64:
			values = tensor.View[uint64](t.Data)
		case tensor.Uint32:
			values = tensor.View[uint32](t.Data)
		default:
			values = tensor.View[int32](t.Data)
		}
		parts = append(parts, fmt.Sprint(t.Name, "=", values))
	}
	return strings.Join(parts, " ")
}
