package chat

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"neso/internal/infer"
	"neso/internal/llm/chat/template"
	"neso/internal/llm/jsontree"
	"neso/internal/worker"
)

// WorkerCommand is the hidden command of this program that must call Work.
const WorkerCommand = "template-worker"

const (
	maxPrompt       = 16 << 20
	maxStack        = 32 << 20
	maxMemory       = 512 << 20
	cachedTemplates = 32
)

// A job and its outcome cross the socket as gobs. Both ends are the same program.
type job struct {
	Template  string
	Variables string // a JSON object
}

type outcome struct {
	Text string
	// Refusal blames the request, and Failure the template.
	Refusal, Failure string
}

// errRefused is a template's objection to a conversation.
var errRefused = errors.New("the chat template refuses these messages")

func (o outcome) err() error {
	switch {
	case o.Refusal != "":
		return infer.Invalidf("%w: %s", errRefused, o.Refusal)
	case o.Failure != "":
		return fmt.Errorf("the chat template failed: %s", o.Failure)
	}
	return nil
}

type process struct {
	*worker.Helper
	jobs     *gob.Encoder
	outcomes *gob.Decoder
}

func startProcess(log *slog.Logger) (*process, error) {
	helper, err := worker.StartHelper(context.Background(), worker.Command(func() *exec.Cmd {
		return &exec.Cmd{
			Path: "/proc/self/exe", Args: []string{"neso", WorkerCommand},
			// The stack of a template that recursed is of no use in the log.
			Env: append(os.Environ(), "GOTRACEBACK=none", "GOMAXPROCS=1"),
		}
	}), log.With("worker", "template"))
	if err != nil {
		return nil, fmt.Errorf("starting the worker for chat templates: %w", err)
	}
	return &process{helper, gob.NewEncoder(helper.Socket()), gob.NewDecoder(helper.Socket())}, nil
}

// errGone says that the process had ended before it got the job.
var errGone = errors.New("the worker for chat templates has ended")

// do returns an error only if the process is of no more use.
func (p *process) do(j job, timeout time.Duration) (out outcome, err error) {
	if err := p.Socket().SetDeadline(time.Now().Add(timeout)); err != nil {
		return out, err
	}
	if err := p.jobs.Encode(j); err != nil {
		return out, fmt.Errorf("%w: %w", errGone, err)
	}
	switch err := p.outcomes.Decode(&out); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return out, fmt.Errorf("the chat template ran for more than %v; look for an endless loop in it", timeout)
	case err != nil:
		return out, errors.New("the chat template ran out of stack or memory; look for endless recursion or growth in it")
	}
	return out, nil
}

// Work is the main function of a Renderer's process. It returns when the socket closes.
func Work() error {
	if err := limitMemory(); err != nil {
		return err
	}
	socket := os.NewFile(3, "socket")
	jobs, outcomes := gob.NewDecoder(socket), gob.NewEncoder(socket)
	cache := templateCache{}
	for {
		var j job
		if err := jobs.Decode(&j); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s is started by the server: %w", WorkerCommand, err)
		}
		if err := outcomes.Encode(cache.render(j)); err != nil {
			return err
		}
	}
}

// limitMemory counts from what the runtime has already mapped.
func limitMemory() error {
	debug.SetMaxStack(maxStack)
	debug.SetMemoryLimit(maxMemory / 2)
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return err
	}
	var other, dataPages uint64
	if _, err := fmt.Sscan(string(statm), &other, &other, &other, &other, &other, &dataPages); err != nil {
		return err
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_DATA, &limit); err != nil {
		return err
	}
	limit.Cur = min(limit.Cur, dataPages*uint64(os.Getpagesize())+maxMemory)
	return unix.Setrlimit(unix.RLIMIT_DATA, &limit)
}

type templateCache map[string]*template.Template

func (c templateCache) render(j job) outcome {
	compiled := c[j.Template]
	if compiled == nil {
		var err error
		if compiled, err = template.Compile(j.Template); err != nil {
			return outcome{Failure: infer.Quote(err.Error())}
		}
		if len(c) == cachedTemplates {
			clear(c)
		}
		c[j.Template] = compiled
	}
	variables, err := jsontree.Parse([]byte(j.Variables))
	if err != nil {
		return outcome{Refusal: err.Error()}
	}
	text, err := compiled.Render(variables.(*jsontree.Object), time.Now())
	switch refusal, refused := errors.AsType[template.Refusal](err); {
	case refused:
		return outcome{Refusal: infer.Quote(string(refusal))}
	case err != nil:
		return outcome{Failure: infer.Quote(err.Error())}
	case len(text) > maxPrompt:
		return outcome{Refusal: fmt.Sprintf("the prompt would be over %d MiB", maxPrompt>>20)}
	}
	return outcome{Text: text}
}
