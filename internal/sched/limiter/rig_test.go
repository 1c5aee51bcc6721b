package limiter

import (
	"context"
	"fmt"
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
	"neso/internal/sched/dynamic"
	"neso/internal/sched/sequence"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is real schedulers under one limiter, on fake time.
type rig struct {
	*Limiter
	t       *testing.T
	threads *cpu.Budget
	start   time.Time
	// work is what every instance does with a batch.
	work func(instance string, b *infer.Batch)

	mu     sync.Mutex
	starts []string // "TIME INSTANCE"
	open   int      // requests
}

func withRig(t *testing.T, supplies []Supply, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		g := &rig{Limiter: New(supplies), t: t, threads: cpu.NewBudget(64), start: time.Now()}
		g.work = func(string, *infer.Batch) { time.Sleep(time.Second) }
		t.Cleanup(func() {
			synctest.Wait()
			if len(g.pools) > 0 || len(g.line) > 0 {
				t.Errorf("%d pools and %d waiters outlast the models", len(g.pools), len(g.line))
			}
		})
		test(g)
	})
}

// instance reads words such as "r=2", "r=2!" for a global resource, "/3" for a priority
// and "@1" for a card.
func instance(words string) Instance {
	in := Instance{Limits: &pb.ModelRateLimiter{}}
	for word := range strings.FieldsSeq(words) {
		number := int(word[strings.LastIndexAny(word, "=/@")+1] - '0')
		switch word[0] {
		case '/':
			in.Limits.Priority = uint32(number)
		case '@':
			in.Devices = append(in.Devices, number)
		default:
			in.Limits.Resources = append(in.Limits.Resources,
				&pb.ModelRateLimiter_Resource{Name: word[:1], Count: uint32(number), Global: strings.HasSuffix(word, "!")})
		}
	}
	return in
}

type executorFunc func(*infer.Batch)

func (f executorFunc) Execute(b *infer.Batch) { f(b) }

type model struct {
	sched.Scheduler
	rig    *rig
	limits *Model
	unload func()
}

// load names the instances NAME, NAME', and so on.
func (g *rig) load(name, config string, instances ...string) *model {
	g.t.Helper()
	var limits []Instance
	var executors []sched.Executor
	for i, words := range instances {
		label := name + strings.Repeat("'", i)
		limits = append(limits, instance(words))
		executors = append(executors, executorFunc(func(b *infer.Batch) {
			g.mu.Lock()
			g.starts = append(g.starts, fmt.Sprint(time.Since(g.start), " ", label))
			g.mu.Unlock()
			g.work(label, b)
			for _, r := range b.Requests {
				r.Answer(nil)
			}
		}))
	}
	m, cfg := &model{rig: g}, &pb.ModelConfig{}
	g.must(prototext.Unmarshal([]byte(config), cfg))
	var err error
	m.limits, err = g.Add(name, limits)
	g.must(err)
	if cfg.GetSequenceBatching() == nil {
		m.Scheduler = dynamic.New(cfg, executors, g.threads.NewShare(), m.limits)
	} else {
		m.Scheduler, err = sequence.New(sequence.Options{
			Config: cfg, Instances: executors, Gate: g.threads.NewShare(), Limiter: m.limits, Hold: func() func() { return func() {} },
		})
		g.must(err)
	}
	m.unload = sync.OnceFunc(func() {
		m.Close()
		m.limits.Close()
	})
	g.t.Cleanup(m.unload)
	return m
}

// submit makes each request a sequence of its own, for the models that care.
func (m *model) submit(ctx context.Context) (outcome chan error) {
	g := m.rig
	outcome = make(chan error, 1)
	r := &infer.Request{Context: ctx, Rows: 1, Sequence: infer.Sequence{Start: true, End: true}}
	r.Sequence.ID = fmt.Sprintf("%p", r)
	r.Sink = infer.SinkFunc(func(response infer.Response) {
		g.count(-1)
		outcome <- response.Err
	})
	g.count(1)
	if err := m.Submit(r); err != nil {
		r.Fail(err)
	}
	return outcome
}

func (m *model) send(requests int) {
	for range requests {
		m.submit(context.Background())
		synctest.Wait()
	}
}

// call is what the engine does when b's model calls m and waits.
func (m *model) call(b *infer.Batch) {
	if b.Lender != nil {
		defer b.Lender.Lend()()
	}
	m.limits.CountCalls(1)
	defer m.limits.CountCalls(-1)
	if err := <-m.submit(context.Background()); err != nil {
		m.rig.t.Error(err)
	}
}

func (g *rig) count(change int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.open += change
}

// finish returns the executions, once all requests have been answered.
func (g *rig) finish() []string {
	g.t.Helper()
	time.Sleep(24 * time.Hour)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open > 0 {
		g.t.Errorf("%d requests were never answered", g.open)
	}
	return g.starts
}

func (g *rig) wantStarts(want string) {
	g.t.Helper()
	if got := strings.Join(g.finish(), ", "); got != want {
		g.t.Errorf("executions:\n got %s\nwant %s", got, want)
	}
}

func (g *rig) must(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatal(err)
	}
}
