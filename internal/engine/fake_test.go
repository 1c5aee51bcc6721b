package engine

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
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/cpu"
	"neso/internal/infer"
	"neso/internal/lifecycle"
	"neso/internal/observe"
	"neso/internal/tensor"
)

const fakeConfig = `backend: "fake" default_model_filename: "script" max_batch_size: 4
	input { name: "pause" data_type: TYPE_INT64 dims: 1 }
	output { name: "script" data_type: TYPE_STRING dims: 1 }
`

// fakeBackend lets a test set the pace, which a real runtime does not. A model
// answers with the text of its file, after Execute has returned and the time in
// the request has passed. A file that starts with "broken" fails to open, and one
// that starts with "slow" takes a minute. "loads NAME" loads that model as it opens,
// and "calls NAME" blocks each batch on a request to it.
type fakeBackend struct {
	mu         sync.Mutex
	events     []string
	last       *fakeModel // the one that opened last
	open, peak int64      // bytes
}

func (b *fakeBackend) record(format string, args ...any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.events = append(b.events, fmt.Sprintf(format, args...))
}

// take returns what has happened since the last call.
func (b *fakeBackend) take() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	events := strings.Join(b.events, ", ")
	b.events = nil
	return events
}

func (b *fakeBackend) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	script, err := os.ReadFile(filepath.Join(spec.VersionDir, "script"))
	if err != nil {
		return nil, err
	}
	b.record("open %s", script)
	if strings.HasPrefix(string(script), "broken") {
		return nil, errors.New("the script is broken")
	}
	if other, ok := strings.CutPrefix(string(script), "loads "); ok {
		if err := spec.Host.Load(ctx, other, infer.Override{}); err != nil {
			return nil, err
		}
	}
	if strings.HasPrefix(string(script), "slow") {
		time.Sleep(time.Minute)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open += sizeOf(string(script))
	b.peak, b.last = max(b.peak, b.open), &fakeModel{backend: b, script: string(script), spec: spec}
	return b.last, nil
}

// Size, in MiB, is the number after the script's last space.
func (b *fakeBackend) Size(spec backend.Spec) (int64, error) {
	script, err := os.ReadFile(filepath.Join(spec.VersionDir, "script"))
	return sizeOf(string(script)), err
}

func sizeOf(script string) int64 {
	mebibytes, _ := strconv.ParseInt(script[strings.LastIndex(script, " ")+1:], 10, 64)
	return mebibytes << 20
}

type fakeModel struct {
	backend *fakeBackend
	script  string
	spec    backend.Spec
	working atomic.Int64
}

func (m *fakeModel) Describe() config.Description { return config.Description{} }

func (m *fakeModel) Memory() backend.Memory {
	return backend.Memory{Private: sizeOf(m.script) + m.working.Load()}
}

func (m *fakeModel) NewInstance(_ context.Context, spec backend.InstanceSpec) (backend.Instance, error) {
	return &fakeInstance{m, spec.Name}, nil
}

func (m *fakeModel) Close() error {
	m.backend.record("close %s", m.script)
	m.backend.mu.Lock()
	defer m.backend.mu.Unlock()
	m.backend.open -= sizeOf(m.script)
	return nil
}

type fakeInstance struct {
	model *fakeModel
	name  string
}

func (in *fakeInstance) Execute(b *infer.Batch) {
	if b.Requests[0].Received.IsZero() {
		in.model.backend.record("warm %s with %d", in.name, len(b.Requests))
	}
	if words := strings.Fields(in.model.script); words[0] == "calls" {
		in.relay(b.Requests[0], words[1])
		return
	}
	for _, r := range b.Requests {
		time.AfterFunc(tensor.View[time.Duration](r.Inputs[0].Data)[0], func() {
			r.Answer([]tensor.Tensor{{Name: "script", Type: tensor.Bytes, Shape: tensor.Shape{1, 1}, Data: tensor.AppendString(nil, in.model.script)}})
		})
	}
}

func (in *fakeInstance) relay(r *infer.Request, to string) {
	time.Sleep(time.Second)
	origin := r.Origin.Nested("")
	origin.HoldsMemory, origin.Blocked = true, &infer.BlockedInstance{Model: r.Model, Version: r.Version}
	origin.Lender = r.Batch.Lender
	response, err := in.model.spec.Host.Infer(&infer.Request{Context: r.Context, Model: to, Version: infer.Latest, Inputs: r.Inputs, Origin: origin})
	r.Sink.Send(infer.Response{Outputs: response.Outputs, Err: err, Final: true})
}

func (in *fakeInstance) Close() error { return nil }

// A fixture is an engine over a repository of fake models.
type fixture struct {
	*Engine
	t       *testing.T
	root    string
	backend *fakeBackend
	opts    Options
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, root: t.TempDir(), backend: &fakeBackend{}}
	f.opts = Options{StrictReadiness: true, Models: lifecycle.Options{
		Repositories: []string{f.root},
		Backends:     map[string]backend.Backend{"fake": f.backend},
		Threads:      cpu.NewBudget(4),
		Metrics:      &observe.Metrics{},
		Log:          slog.New(slog.NewTextHandler(t.Output(), nil)),
	}}
	return f
}

func (f *fixture) write(path, text string) {
	f.t.Helper()
	path = filepath.Join(f.root, path)
	f.must(os.MkdirAll(filepath.Dir(path), 0o755))
	f.must(os.WriteFile(path, []byte(text), 0o644))
}

// model writes a model whose versions, from 1, have the scripts.
func (f *fixture) model(name, extraConfig string, scripts ...string) {
	f.write(name+"/config.pbtxt", fakeConfig+extraConfig)
	for i, script := range scripts {
		f.write(fmt.Sprintf("%s/%d/script", name, i+1), script)
	}
}

func (f *fixture) start() {
	f.t.Helper()
	f.Engine = New(f.opts)
	f.must(f.Start(f.t.Context()))
	f.t.Cleanup(func() { f.must(f.Close(context.Background())) })
}

func (f *fixture) request(model string, version int64, pause time.Duration) *infer.Request {
	return &infer.Request{Context: f.t.Context(), Model: model, Version: version, Inputs: []tensor.Tensor{
		{Name: "pause", Type: tensor.Int64, Shape: tensor.Shape{1, 1}, Data: tensor.AsBytes([]time.Duration{pause})},
	}}
}

// answer returns the script that answered r, or the error's text.
func (f *fixture) answer(r *infer.Request) string {
	response, err := f.Infer(r)
	if err != nil {
		return err.Error()
	}
	script, _, _ := tensor.CutString(response.Outputs[0].Data)
	return string(script)
}

func (f *fixture) ask(model string) string { return f.answer(f.request(model, infer.Latest, 0)) }

// askSlowly sends a request that takes a while, and returns where its answer will be.
func (f *fixture) askSlowly(model string, pause time.Duration) chan string {
	answer := make(chan string, 1)
	go func() { answer <- f.answer(f.request(model, infer.Latest, pause)) }()
	return answer
}

func (f *fixture) load(model string) error { return f.Load(f.t.Context(), model, infer.Override{}) }

// events returns what the backend has done since the last call, once all is quiet.
func (f *fixture) events() string {
	synctest.Wait()
	return f.backend.take()
}

func (f *fixture) index() string {
	f.t.Helper()
	synctest.Wait()
	index, err := f.Index(false)
	f.must(err)
	var rows []string
	for _, row := range index.GetModels() {
		rows = append(rows, strings.Join(strings.Fields(row.GetName()+" "+row.GetVersion()+" "+row.GetState()+" "+row.GetReason()), " "))
	}
	return strings.Join(rows, "; ")
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) equal(got, want any) {
	f.t.Helper()
	if got != want {
		f.t.Errorf("got  %v\nwant %v", got, want)
	}
}

func (f *fixture) contains(got any, want string) {
	f.t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		f.t.Errorf("got %v\nwant it to contain %s", got, want)
	}
}
