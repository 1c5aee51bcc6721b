package dynamic

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/cpu"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.NewTextHandler(io.Discard, nil)))
	goleak.VerifyTestMain(m)
}

const ms = time.Millisecond

func parseConfig(t testing.TB, text string) *pb.ModelConfig {
	t.Helper()
	cfg := &pb.ModelConfig{}
	if err := prototext.Unmarshal([]byte(`name: "m" `+text), cfg); err != nil {
		t.Fatal(err)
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

// A rig is a scheduler on fake time that writes down what happens and when.
type rig struct {
	*Scheduler
	t     *testing.T
	start time.Time

	mu        sync.Mutex
	batches   []string // "TIME IDS"
	responses []string // "TIME ID OUTCOME"
	errs      map[string]error
}

func withRig(t *testing.T, config string, models []executorFunc, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		g := &rig{t: t, start: time.Now(), errs: map[string]error{}}
		var instances []sched.Executor
		for _, model := range models {
			instances = append(instances, executorFunc(func(b *infer.Batch) {
				var ids string
				for _, r := range b.Requests {
					ids += r.ID
				}
				g.note(&g.batches, ids)
				model(b)
			}))
		}
		g.Scheduler = New(parseConfig(t, config), instances, cpu.NewBudget(len(instances)).NewShare(), nil)
		defer g.Close()
		test(g)
	})
}

func one(model executorFunc) []executorFunc { return []executorFunc{model} }

func (g *rig) note(log *[]string, text string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	*log = append(*log, fmt.Sprint(time.Since(g.start), " ", text))
}

var outcomes = map[infer.Code]string{
	infer.Unavailable: "unavailable", infer.Cancelled: "cancelled", infer.DeadlineExceeded: "deadline", infer.Internal: "internal",
}

// request fills in what a test leaves out of r.
func (g *rig) request(r infer.Request) *infer.Request {
	r.Context = cmp.Or(r.Context, context.Background())
	r.Rows = max(r.Rows, 1)
	r.Sink = infer.SinkFunc(func(response infer.Response) {
		g.Pending() // deadlocks if sinks run under the lock
		outcome := "ok"
		switch {
		case response.Err != nil:
			outcome = outcomes[infer.CodeOf(response.Err)]
			g.mu.Lock()
			g.errs[r.ID] = response.Err
			g.mu.Unlock()
		case !response.Final:
			outcome = "part"
		}
		g.note(&g.responses, r.ID+" "+outcome)
	})
	return &r
}

// submit sends each request, and lets the scheduler settle in between.
func (g *rig) submit(requests ...infer.Request) {
	g.t.Helper()
	for _, r := range requests {
		if err := g.Submit(g.request(r)); err != nil {
			g.t.Fatalf("request %s: %v", r.ID, err)
		}
		synctest.Wait()
	}
}

// plain makes a one-row request for each letter.
func plain(ids string) (requests []infer.Request) {
	for _, id := range ids {
		requests = append(requests, infer.Request{ID: string(id)})
	}
	return requests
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

func wantError(t *testing.T, err error, code infer.Code, phrases ...string) {
	t.Helper()
	if err == nil || infer.CodeOf(err) != code {
		t.Fatalf("got error %v, want one with code %d", err, code)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("error %q lacks %q", err, phrase)
		}
	}
}
