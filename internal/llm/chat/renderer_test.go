package chat

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"neso/internal/infer"
	"neso/internal/llm"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == WorkerCommand {
		if Work() != nil {
			os.Exit(1)
		}
		return
	}
	goleak.VerifyTestMain(m)
}

func newRenderer(t *testing.T) *Renderer {
	r := NewRenderer(slog.New(slog.DiscardHandler))
	t.Cleanup(r.Close)
	return r
}

func say(ctx context.Context, r *Renderer, template, text string) (string, error) {
	prompt, err := r.Render(ctx, &llm.Traits{ChatTemplate: template}, &Request{Messages: []Message{{Role: "user", Content: text}}})
	if err != nil {
		return "", err
	}
	return prompt.Text, nil
}

func mustEcho(t *testing.T, r *Renderer, text string) {
	t.Helper()
	if got, err := say(t.Context(), r, "{{ messages[0].content }}", text); got != text {
		t.Errorf("got %q, %v; want %q", got, err, text)
	}
}

const endless = `{% set many = range(10000) %}{% for a in many %}{% for b in many %}{% for c in many %}{% endfor %}{% endfor %}{% endfor %}`

func TestARunawayTemplateCostsOnlyItsRequest(t *testing.T) {
	if testing.Short() {
		t.Skip("fills a stack and a heap")
	}
	r := newRenderer(t)
	r.timeout = time.Minute
	for _, c := range [][2]string{
		{`{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}`, "out of stack or memory"},
		{`{{ ('x' * 1000000000) | length }}`, "out of stack or memory"},
		{`{{ 'x' * 17000000 }}`, "over 16 MiB"},
		{`{% if %}`, "the chat template failed"},
	} {
		if _, err := say(t.Context(), r, c[0], ""); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%s: got %v, want %q", c[0], err, c[1])
		}
		mustEcho(t, r, "still here")
	}
	r.timeout = 50 * time.Millisecond
	if _, err := say(t.Context(), r, endless, ""); err == nil || !strings.Contains(err.Error(), "ran for more than 50ms") {
		t.Errorf("got %v", err)
	}
	r.timeout = time.Minute
	mustEcho(t, r, "still here")
}

func TestATemplateThatHangsLeavesRoomForOthers(t *testing.T) {
	r := newRenderer(t)
	// Take what its jobs would hold.
	g := r.join(endless)
	for range jobsPerTemplate {
		g.running <- struct{}{}
		p, err := r.acquire(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer r.release(p)
	}
	ctx, cancel := context.WithCancel(t.Context())
	waiting := make(chan error)
	go func() {
		_, err := say(ctx, r, endless, "")
		waiting <- err
	}()
	mustEcho(t, r, "another model")
	if cancel(); !errors.Is(<-waiting, context.Canceled) {
		t.Error("one more job of the template did not wait")
	}
}

func TestProcessesAreKeptReplacedAndEnded(t *testing.T) {
	r := newRenderer(t)
	idle := func() *process {
		p := <-r.idle
		r.idle <- p
		return p
	}
	r.Warm()
	r.Warm()
	first := idle()
	if mustEcho(t, r, "warm"); idle() != first || len(r.vacant) != maxProcesses-1 {
		t.Error("the warm process was not the only one")
	}
	if err := syscall.Kill(first.PID(), syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	_ = first.Wait()
	mustEcho(t, r, "after a kill")

	var requests sync.WaitGroup
	for i := range 20 {
		requests.Go(func() { mustEcho(t, r, fmt.Sprint("{{ é\x00\" ", i)) })
	}
	requests.Wait()
	last := idle()
	r.Close()
	r.Warm()
	if _, err := say(t.Context(), r, "a", ""); infer.CodeOf(err) != infer.Unavailable || syscall.Kill(last.PID(), 0) == nil {
		t.Errorf("after Close: %v, or a process is left", err)
	}
}
