package llamacpp

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"neso/internal/backend"
	"neso/internal/backend/backendtest"
	"neso/internal/backend/kit"
	"neso/internal/backend/llamacpp/gguf/gguftest"
	"neso/internal/cpu"
	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/pb"
)

const greedy = `{"temperature": 0, "max_tokens": 12}`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func withRuntime(t *testing.T) *Backend {
	if testing.Short() {
		t.Skip("needs llama.cpp")
	}
	return New(backendtest.Options(&Definition, 1))
}

// withSettings has no runtime.
func withSettings(settings map[string]string) *Backend {
	return New(kit.Options{Budget: cpu.NewBudget(6), Settings: settings})
}

// newSpec has an empty version folder. parameters are keys and values in turn.
func newSpec(t *testing.T, parameters ...string) backend.Spec {
	cfg := &pb.ModelConfig{Parameters: map[string]*pb.ModelParameter{}}
	for i := 0; i < len(parameters); i += 2 {
		cfg.Parameters[parameters[i]] = &pb.ModelParameter{StringValue: parameters[i+1]}
	}
	return backend.Spec{Name: "m", VersionDir: t.TempDir(), Config: cfg, Log: slog.New(slog.NewTextHandler(t.Output(), nil))}
}

func open(t *testing.T, spec backend.Spec) backend.Model {
	m, err := withRuntime(t).Open(t.Context(), spec)
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	return m
}

func newInstance(t *testing.T, m backend.Model) backend.Instance {
	in, err := m.NewInstance(t.Context(), backend.InstanceSpec{Config: &pb.ModelConfig{
		Output: []*pb.ModelOutput{{Name: llm.TextOutput}}, ModelTransactionPolicy: &pb.ModelTransactionPolicy{Decoupled: true},
	}})
	must(t, err)
	return in
}

func ask(t *testing.T, m backend.Model) (string, error) {
	in := newInstance(t, m)
	defer in.Close()
	return backendtest.NewGeneration(t.Context(), "Hello", greedy).Start(in).Text(t)
}

func TestContract(t *testing.T) {
	content, err := os.ReadFile(gguftest.Write(t, t.TempDir(), gguftest.Options{})[0])
	must(t, err)
	backendtest.Run(t, backendtest.Subject{Backend: withRuntime(t), File: "model.gguf", Content: content, Language: true})
}

func TestTraitsComeFromTheFile(t *testing.T) {
	spec := newSpec(t, "context_length", "100")
	gguftest.Write(t, spec.VersionDir, gguftest.Options{Parts: 3})
	want := llm.Traits{ChatTemplate: gguftest.ChatTemplate, BOS: "<s>", EOS: "</s>", ContextLength: 100}
	if got := open(t, spec).Describe(); *got.Language != want || !got.MapsSource {
		t.Errorf("got %+v with %+v", got, got.Language)
	}
}

func TestOnlyTheServersContextLengthGivesWayToTheModels(t *testing.T) {
	spec, b := newSpec(t), withRuntime(t)
	gguftest.Write(t, spec.VersionDir, gguftest.Options{})
	b.opts.Settings = map[string]string{"context_length": "4096"}
	m, err := b.Open(t.Context(), spec)
	must(t, err)
	defer m.Close()
	if got := m.Describe().Language.ContextLength; got != 512 {
		t.Errorf("got %d", got)
	}
	spec.Config = newSpec(t, "context_length", "4096").Config
	if _, err := b.Open(t.Context(), spec); err == nil || !strings.Contains(err.Error(), "512") {
		t.Errorf("got %v", err)
	}
}

func TestAWriteToTheFileFailsRequests(t *testing.T) {
	for name, change := range map[string]func(path string, content []byte) error{
		"overwritten": func(path string, content []byte) error { return os.WriteFile(path, content, 0o600) },
		"cut short":   func(path string, _ []byte) error { return os.Truncate(path, 100) },
		"overwritten, with its time put back": func(path string, content []byte) error {
			before, _ := os.Stat(path)
			return errors.Join(os.WriteFile(path, content, 0o600), os.Chtimes(path, time.Time{}, before.ModTime()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			spec, unfit := newSpec(t), make(chan struct{})
			spec.Unfit = func() { close(unfit) }
			path := gguftest.Write(t, spec.VersionDir, gguftest.Options{})[0]
			other, err := os.ReadFile(gguftest.Write(t, t.TempDir(), gguftest.Options{Seed: 1})[0])
			must(t, err)
			m := open(t, spec)
			time.Sleep(20 * time.Millisecond) // a tick of the file system's clock
			must(t, change(path, other))
			if text, err := ask(t, m); infer.CodeOf(err) != infer.Unavailable || !strings.Contains(err.Error(), "model.gguf' changed") {
				t.Errorf("got %q, %v", text, err)
			}
			<-unfit
		})
	}
}

func TestModesAndLinksAreNoWrites(t *testing.T) {
	path := gguftest.Write(t, t.TempDir(), gguftest.Options{})[0]
	files, err := holdFiles([]string{path})
	must(t, err)
	defer files.close()
	const tick = 20 * time.Millisecond // of the file system's clock
	for _, change := range []func() error{
		func() error { return os.Chmod(path, 0o640) },
		func() error { return os.Link(path, path+".link") },
		func() error { return os.Remove(path + ".link") },
		func() error { return os.Link(path, path+".link") },
	} {
		time.Sleep(tick)
		must(t, change())
		must(t, files.intact())
	}

	time.Sleep(tick)
	before, err := os.Stat(path)
	must(t, err)
	must(t, os.WriteFile(path, make([]byte, before.Size()), 0o600))
	must(t, os.Chtimes(path, time.Time{}, before.ModTime()))
	if files.intact() == nil {
		t.Error("a new link hid a later write that kept the file's time")
	}
}

func TestAParkedModelKeepsToItsOwnFile(t *testing.T) {
	spec := newSpec(t)
	spec.Unfit = func() { t.Error("a rename made it unfit") }
	path := gguftest.Write(t, spec.VersionDir, gguftest.Options{})[0]
	m := open(t, spec)
	before, err := ask(t, m)
	must(t, err)
	awake, parker := m.Memory().Total(), m.(backend.Parker)
	must(t, parker.Park(t.Context()))
	if parked := m.Memory().Total(); parked >= awake/2 {
		t.Errorf("it holds %d bytes parked, and %d awake", parked, awake)
	}

	must(t, os.Rename(gguftest.Write(t, t.TempDir(), gguftest.Options{Seed: 1})[0], path))
	must(t, parker.Resume(t.Context()))
	if after, err := ask(t, m); err != nil || after != before {
		t.Errorf("got %q, %v; want %q", after, err, before)
	}
}

func TestResumeFailsAfterAWrite(t *testing.T) {
	spec := newSpec(t)
	path := gguftest.Write(t, spec.VersionDir, gguftest.Options{})[0]
	parker := open(t, spec).(backend.Parker)
	must(t, parker.Park(t.Context()))
	must(t, os.Truncate(path, 100))
	if err := parker.Resume(t.Context()); err == nil {
		t.Error("it resumed")
	}
}

func TestRequestsAreBounded(t *testing.T) {
	spec := newSpec(t, "max_requests", "1")
	gguftest.Write(t, spec.VersionDir, gguftest.Options{ContextLength: 8192})
	m := open(t, spec)
	in := newInstance(t, m)
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	first := backendtest.NewGeneration(ctx, "Hello", `{"max_tokens": 8000, "ignore_eos": true}`)
	reached, release := first.Stall()
	first.Start(in)
	<-reached
	if _, err := ask(t, m); infer.CodeOf(err) != infer.Unavailable || !strings.Contains(err.Error(), "max_requests") {
		t.Errorf("the second got %v", err)
	}
	hangUp()
	release()
	must(t, in.Close())
	_, err := ask(t, m)
	must(t, err)
}
