package isolated_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"neso/internal/backend"
	"neso/internal/backend/isolated"
	"neso/internal/config"
	"neso/internal/cpu"
	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/pb"
)

const weightBytes = 1 << 40 // more than any measurement

// A talker is a language backend, with its model and its instance. A request's ID is
// the number of responses that it wants, or "stall". Each grows the cache by a GiB.
type talker struct {
	backend.Converter
	spec            backend.Spec
	threads         int
	cache, running  atomic.Int64
	parked, stalled atomic.Bool
}

func (*talker) Assess(context.Context, backend.Spec, string) (isolated.Assessment, error) {
	return isolated.Assessment{Always: true, Threads: 4, SharesThreads: true}, nil
}

func (k *talker) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	if spec.Name == "checkpoint" {
		return nil, fmt.Errorf("it is a checkpoint: %w", backend.ErrNeedsSnapshot)
	}
	return k.OpenConverted(ctx, spec)
}

func (k *talker) OpenConverted(_ context.Context, spec backend.Spec) (backend.Model, error) {
	k.spec = spec
	return k, nil
}

func (k *talker) Describe() config.Description {
	return config.Description{Parks: true, Language: &llm.Traits{
		BOS: os.Getenv("TALKER_GIVEN") + os.Getenv("TALKER_OWN"), EOS: strconv.Itoa(os.Getpid()), ContextLength: k.threads,
	}}
}

func (k *talker) Memory() backend.Memory {
	if k.parked.Load() {
		return backend.Memory{}
	}
	return backend.Memory{Mapped: weightBytes, Private: k.cache.Load()}
}

func (k *talker) Park(context.Context) error   { k.parked.Store(true); return nil }
func (k *talker) Resume(context.Context) error { k.parked.Store(false); return nil }
func (k *talker) Ready(context.Context) bool   { return !k.stalled.Load() }

func (k *talker) NewInstance(context.Context, backend.InstanceSpec) (backend.Instance, error) {
	return k, nil
}

func (k *talker) Close() error {
	if k.running.Load() > 0 {
		return errors.New("closed with requests running")
	}
	return nil
}

func (k *talker) Execute(b *infer.Batch) {
	for _, r := range b.Requests {
		k.cache.Add(1 << 30)
		if r.ID == "stall" {
			k.stalled.Store(true)
		} else {
			k.running.Add(1)
			go k.talk(r)
		}
	}
}

func (k *talker) talk(r *infer.Request) {
	k.spec.Report(llm.Report{Running: 1, FirstTokens: []time.Duration{time.Since(r.Received)}})
	for left, _ := strconv.Atoi(r.ID); left > 0 && r.Context.Err() == nil; left-- {
		r.Sink.Send(infer.Response{})
		k.spec.Report(llm.Report{Running: 1, GeneratedTokens: 1})
	}
	if r.Context.Err() != nil {
		time.Sleep(50 * time.Millisecond) // as a step under way would take
	}
	k.running.Add(-1)
	r.Sink.Send(infer.Response{Final: true, Parameters: r.Parameters})
}

// A conversation is a talker in a worker, and what the server has heard from it.
type conversation struct {
	*testing.T
	backend  backend.Converter
	budget   *cpu.Budget
	spec     backend.Spec
	model    backend.Model
	instance backend.Instance
	logFile  string

	mu          sync.Mutex
	generated   int64
	firstTokens []time.Duration
}

func newConversation(t *testing.T, parameters ...string) *conversation {
	c := &conversation{T: t, budget: cpu.NewBudget(4), logFile: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(c.logFile)
	c.must(err)
	t.Cleanup(func() { _ = log.Close() })
	c.spec = backend.Spec{Config: &pb.ModelConfig{Parameters: map[string]*pb.ModelParameter{}}, Log: slog.New(slog.NewTextHandler(log, nil))}
	for _, parameter := range parameters {
		key, value, _ := strings.Cut(parameter, "=")
		c.spec.Config.Parameters[key] = &pb.ModelParameter{StringValue: value}
	}
	c.spec.Report = func(r llm.Report) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.generated, c.firstTokens = c.generated+r.GeneratedTokens, append(c.firstTokens, r.FirstTokens...)
	}
	c.backend = isolated.Wrap(&talker{}, isolated.Options{
		Command: command, Setup: "talker", Budget: c.budget, Env: []string{"TALKER_GIVEN=given", "TALKER_OWN=default"},
	}).(backend.Converter)
	c.model, err = c.backend.Open(t.Context(), c.spec)
	c.must(err)
	t.Cleanup(func() { _ = c.model.Close() })
	c.newInstance()
	return c
}

func (c *conversation) newInstance() {
	var err error
	c.instance, err = c.model.NewInstance(c.Context(), backend.InstanceSpec{Config: c.spec.Config})
	c.must(err)
	in := c.instance
	c.Cleanup(func() { _ = in.Close() })
}

func (c *conversation) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *conversation) log() string {
	text, _ := os.ReadFile(c.logFile)
	return string(text)
}

func (c *conversation) signal(signal syscall.Signal) {
	pid, err := strconv.Atoi(c.model.Describe().Language.EOS)
	c.must(err)
	c.must(syscall.Kill(pid, signal))
}

// A stream blocks until each response that is not final has been read.
type stream struct {
	parts chan struct{}
	final infer.Response
}

func (s *stream) Send(response infer.Response) {
	if s.final = response; response.Final {
		close(s.parts)
	} else {
		s.parts <- struct{}{}
	}
}

func (s *stream) read() (parts int) {
	for range s.parts {
		parts++
	}
	return parts
}

func (c *conversation) ask(ctx context.Context, id string) *stream {
	s := &stream{parts: make(chan struct{})}
	c.instance.Execute(infer.NewBatch([]*infer.Request{{
		Context: ctx, ID: id, Sink: s, Received: time.Now().Add(-time.Hour), Parameters: infer.Parameters{{Key: "own", Value: true}},
	}}))
	return s
}

func TestATalkerGetsItsWorkerWhateverItsConfigSays(t *testing.T) {
	t.Setenv("TALKER_OWN", " and own")
	c := newConversation(t, "neso.isolate=false")
	if traits := c.model.Describe().Language; traits.BOS != "given and own" || traits.ContextLength != 4 || !strings.Contains(c.log(), "always runs in a worker") {
		t.Errorf("got %+v, with the log %s", traits, c.log())
	}
	if _, ok := c.budget.Reserve("another", 3); !ok {
		t.Error("it took threads from the budget")
	}

	c.spec.Name = "checkpoint"
	if _, err := c.backend.Open(t.Context(), c.spec); !errors.Is(err, backend.ErrNeedsSnapshot) {
		t.Errorf("got %v, want ErrNeedsSnapshot", err)
	}
	converted, err := c.backend.OpenConverted(t.Context(), c.spec)
	c.must(err)
	c.must(converted.Close())
	if warnings := strings.Count(c.log(), "WARN"); warnings != 1 {
		t.Errorf("three loads gave %d warnings, want 1", warnings)
	}
}

func TestAStreamThatIsNotReadHoldsUpOnlyItself(t *testing.T) {
	c := newConversation(t)
	ctx, hangUp := context.WithCancel(t.Context())
	unread := c.ask(ctx, "1000000")
	var streams []*stream
	for range 20 {
		streams = append(streams, c.ask(t.Context(), "100"))
	}
	for _, s := range streams {
		if parts := s.read(); parts != 100 || s.final.Err != nil || fmt.Sprint(s.final.Parameters) != "[{own true}]" {
			t.Errorf("got %d parts and %+v", parts, s.final)
		}
	}

	const window = 16
	c.mu.Lock()
	if c.generated < 2000 || c.generated > 2000+window {
		t.Errorf("%d tokens are counted, want 2000 and at most a window of the unread stream's", c.generated)
	}
	if len(c.firstTokens) < 20 || c.firstTokens[0].Round(time.Hour) != time.Hour {
		t.Errorf("requests that arrived an hour ago waited %v", c.firstTokens)
	}
	c.mu.Unlock()
	if memory := c.model.Memory(); memory.Mapped != weightBytes || memory.Private>>30 != 21 {
		t.Errorf("it holds %+v", memory)
	}

	hangUp()
	if unread.read(); !errors.Is(unread.final.Err, context.Canceled) {
		t.Errorf("got %v", unread.final.Err)
	}
	c.must(c.instance.Close())
}

func TestAHungTalkerIsReplaced(t *testing.T) {
	for want, hang := range map[string]func(*conversation) *stream{
		"stopped making progress": func(c *conversation) *stream { return c.ask(c.Context(), "stall") },
		"without an answer": func(c *conversation) *stream {
			defer c.signal(syscall.SIGSTOP)
			return c.ask(c.Context(), "1000000")
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			c := newConversation(t, "neso.hang_timeout=700ms")
			hung := hang(c)
			if hung.read(); !strings.Contains(fmt.Sprint(hung.final.Err), want) {
				t.Errorf("got %v", hung.final.Err)
			}
			if next := c.ask(t.Context(), "3"); next.read() != 3 {
				t.Errorf("then got %v", next.final.Err)
			}
		})
	}
}

func TestAParkedWorkerResumesOrIsLeftDead(t *testing.T) {
	c := newConversation(t)
	parker := c.model.(backend.Parker)
	park := func() {
		c.must(errors.Join(c.instance.Close(), parker.Park(t.Context())))
		if left := c.model.Memory().Total(); left == 0 || left > 1<<30 {
			t.Errorf("parked, it holds %d bytes", left)
		}
	}
	park()
	c.must(parker.Resume(t.Context()))
	if c.newInstance(); c.model.Memory().Mapped != weightBytes || c.ask(t.Context(), "3").read() != 3 {
		t.Errorf("it did not resume: %s", c.log())
	}

	park()
	c.signal(syscall.SIGKILL)
	for !strings.Contains(c.log(), "a parked worker ended") {
		time.Sleep(time.Millisecond)
	}
	if held := c.model.Memory().Total(); held != 0 {
		t.Errorf("dead, it holds %d bytes", held)
	}
	if err := parker.Resume(t.Context()); err == nil || strings.Contains(c.log(), "ERROR") {
		t.Errorf("Resume gave %v, with the log %s", err, c.log())
	}
}
