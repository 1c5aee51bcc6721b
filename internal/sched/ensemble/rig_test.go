package ensemble

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched"
	"neso/internal/signature"
	"neso/internal/tensor"
)

// A rig stands in for the engine, with its real checks. All tensors are INT64, and
// each lies in a block that is spoilt when it is freed.
type rig struct {
	t      *testing.T
	models map[string]*model
	blocks atomic.Int64 // not yet freed
}

type model struct {
	cfg       *pb.ModelConfig
	signature *signature.Signature
	scheduler sched.Scheduler // for an ensemble
	act       func(r *infer.Request)
	wake      time.Duration // how long Submit waits
	refusal   error
	calls     atomic.Int64
	members   []Member     // for an ensemble
	holds     atomic.Int64 // on an ensemble's version
}

// onFakeTime runs a test, and checks that it leaves no block and no goroutine behind.
func onFakeTime(t *testing.T, test func(t *testing.T, g *rig)) {
	synctest.Test(t, func(t *testing.T) {
		g := &rig{t: t, models: map[string]*model{}}
		test(t, g)
		synctest.Wait()
		if left := g.blocks.Load(); left != 0 {
			t.Errorf("%d blocks were not released", left)
		}
	})
}

// ports declares tensors of dims [1]. An input that ends in "?" is optional.
func ports(inputs, outputs string) string {
	var text strings.Builder
	for name := range strings.FieldsSeq(inputs) {
		name, optional := strings.CutSuffix(name, "?")
		fmt.Fprintf(&text, "input { name: %q data_type: TYPE_INT64 dims: 1 optional: %v }\n", name, optional)
	}
	for name := range strings.FieldsSeq(outputs) {
		fmt.Fprintf(&text, "output { name: %q data_type: TYPE_INT64 dims: 1 }\n", name)
	}
	return text.String()
}

const decoupled = "model_transaction_policy { decoupled: true }"

// steps reads lines such as "add: a=x b=y -> sum=z".
func steps(settings string, lines ...string) string {
	var text strings.Builder
	for _, line := range lines {
		name, maps, _ := strings.Cut(line, ":")
		fmt.Fprintf(&text, "step { model_name: %q model_version: -1", name)
		field := "input_map"
		for entry := range strings.FieldsSeq(maps) {
			if key, value, ok := strings.Cut(entry, "="); ok {
				fmt.Fprintf(&text, " %s { key: %q value: %q }", field, key, value)
			} else {
				field = "output_map"
			}
		}
		text.WriteString(" }\n")
	}
	return "ensemble_scheduling { " + settings + "\n" + text.String() + "}"
}

func (g *rig) member(name, text string, act func(*infer.Request)) *model {
	cfg := &pb.ModelConfig{}
	g.must(prototext.Unmarshal([]byte(text), cfg))
	cfg.Name = name
	g.models[name] = &model{cfg: cfg, signature: signature.New(cfg, nil), act: act}
	return g.models[name]
}

// function adds a member with out = f(in), which takes a while.
func (g *rig) function(name string, takes time.Duration, f func(int64) int64) *model {
	return g.member(name, ports("in", "out"), func(r *infer.Request) {
		if g.work(r, takes) {
			r.Answer(g.tensors("out", f(valueOf(r.Inputs, "in"))))
		}
	})
}

// counter adds a decoupled member that answers n with 0 to n-1, and counts those sent.
func (g *rig) counter(name string) *atomic.Int64 {
	var sent atomic.Int64
	g.member(name, ports("in", "out")+decoupled, func(r *infer.Request) {
		for i := range valueOf(r.Inputs, "in") {
			if r.Context.Err() != nil {
				r.Fail(r.Context.Err())
				return
			}
			r.Sink.Send(infer.Response{Outputs: g.tensors("out", i)})
			sent.Add(1)
		}
		r.Answer(nil)
	})
	return &sent
}

// work passes the time, or else fails a request that is cancelled meanwhile.
func (*rig) work(r *infer.Request, takes time.Duration) bool {
	select {
	case <-time.After(takes):
		return true
	case <-r.Context.Done():
		r.Fail(r.Context.Err())
		return false
	}
}

func (g *rig) ensemble(name, text string) *model {
	g.t.Helper()
	dir := g.t.TempDir()
	g.must(os.WriteFile(filepath.Join(dir, "config.pbtxt"), []byte(text), 0o644))
	draft, err := config.Load(dir, "")
	g.must(err)
	g.must(draft.Resolve(name, config.Options{}))
	m := &model{}
	var configs []*pb.ModelConfig
	for _, step := range draft.Config().GetEnsembleScheduling().GetStep() {
		member := g.models[step.GetModelName()]
		configs, m.members = append(configs, member.cfg), append(m.members, Member{member.cfg, TraitsOf(member.cfg, member.members)})
	}
	draft, err = draft.WithMembers(configs)
	g.must(err)
	m.cfg, _, err = draft.Complete(config.Description{}, config.Options{})
	g.must(err)
	hold := func() func() {
		m.holds.Add(1)
		return func() { m.holds.Add(-1) }
	}
	m.scheduler, err = New(Options{Config: m.cfg, Members: m.members, Namespace: "home", Invoker: g, Hold: hold, Started: func(any) {}})
	g.must(err)
	m.signature, g.models[name] = signature.New(m.cfg, nil), m
	return m
}

func (g *rig) must(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatal(err)
	}
}

func (g *rig) Submit(r *infer.Request) error {
	m := g.models[r.Model]
	time.Sleep(m.wake)
	if err := m.signature.Admit(r); err != nil {
		return err
	}
	if m.refusal != nil {
		return m.refusal
	}
	m.calls.Add(1)
	next := r.Sink
	r.Sink = infer.SinkFunc(func(response infer.Response) {
		if err := m.signature.Present(r, response.Outputs); err != nil {
			g.t.Error(err)
		}
		next.Send(response)
	})
	if m.scheduler != nil {
		return m.scheduler.Submit(r)
	}
	if r.Blocking {
		m.act(r)
	} else {
		go m.act(r)
	}
	return nil
}

func (g *rig) Infer(r *infer.Request) (infer.Response, error) {
	answer := make(chan infer.Response, 1)
	r.Sink, r.Blocking = infer.SinkFunc(func(response infer.Response) { answer <- response }), true
	if err := g.Submit(r); err != nil {
		return infer.Response{}, err
	}
	response := <-answer
	return response, response.Err
}

const spoilt = -999_999

// tensors makes a list of one.
func (g *rig) tensors(name string, value int64) []tensor.Tensor {
	data := []int64{value}
	g.blocks.Add(1)
	block := tensor.NewBlock(tensor.Place{}, func() {
		data[0] = spoilt
		g.blocks.Add(-1)
	})
	return []tensor.Tensor{{Name: name, Type: tensor.Int64, Shape: tensor.Shape{1}, Data: tensor.AsBytes(data), Block: block}}
}

func valueOf(tensors []tensor.Tensor, name string) int64 {
	if t := tensor.Find(tensors, name); t != nil {
		return tensor.View[int64](t.Data)[0]
	}
	return 0
}

type values = map[string]int64

// A caller is a client. Its inputs lie on the heap, and it spoils them at the final response.
type caller struct {
	*infer.Request
	g      *rig
	cancel context.CancelFunc
	pace   time.Duration // the time that it takes over a response that is not final

	reading sync.Mutex
	got     []values
	final   infer.Response
	began   time.Time
	took    time.Duration
	done    chan struct{}
}

func (g *rig) caller(model string, inputs values, outputs ...string) *caller {
	c := &caller{Request: &infer.Request{Model: model, Version: infer.Latest}, g: g, done: make(chan struct{})}
	c.Context, c.cancel = context.WithCancel(g.t.Context())
	c.Sink = c
	for name, value := range inputs {
		c.Inputs = append(c.Inputs, tensor.Tensor{Name: name, Type: tensor.Int64, Shape: tensor.Shape{1}, Data: tensor.AsBytes([]int64{value})})
	}
	for _, name := range outputs {
		c.Outputs = append(c.Outputs, infer.RequestedOutput{Name: name})
	}
	return c
}

func (c *caller) Send(response infer.Response) {
	if !c.reading.TryLock() {
		c.g.t.Error("a response came during another, or after the final one")
		return
	}
	if response.Final {
		for _, input := range c.Inputs {
			tensor.View[int64](input.Data)[0] = spoilt
		}
	}
	if len(response.Outputs) > 0 {
		got := values{}
		for _, output := range response.Outputs {
			got[output.Name] = valueOf(response.Outputs, output.Name)
		}
		c.got = append(c.got, got)
	}
	response.Release()
	if response.Final {
		c.final, c.took = response, time.Since(c.began)
		close(c.done)
		return
	}
	select {
	case <-time.After(c.pace):
	case <-c.Context.Done():
	}
	c.reading.Unlock()
}

func (c *caller) start() *caller {
	c.g.t.Helper()
	c.began = time.Now()
	c.g.must(c.g.Submit(c.Request))
	return c
}

func (c *caller) wait() *caller {
	<-c.done
	return c
}

func (c *caller) expect(want ...values) *caller {
	c.g.t.Helper()
	if c.wait(); c.final.Err != nil || fmt.Sprint(c.got) != fmt.Sprint(want) {
		c.g.t.Errorf("got %v and error %v, want %v", c.got, c.final.Err, want)
	}
	return c
}

func (c *caller) expectError(code infer.Code, want string) *caller {
	c.g.t.Helper()
	if err := c.wait().final.Err; err == nil || infer.CodeOf(err) != code || !strings.Contains(err.Error(), want) {
		c.g.t.Errorf("got code %d: %v\nwant code %d with: %s", infer.CodeOf(err), err, code, want)
	}
	return c
}

func (c *caller) after(want time.Duration) {
	c.g.t.Helper()
	if c.took != want {
		c.g.t.Errorf("the request took %v, want %v", c.took, want)
	}
}

func expectEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func double(n int64) int64 { return 2 * n }
func negate(n int64) int64 { return -n }
