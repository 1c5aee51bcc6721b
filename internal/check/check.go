package check

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"neso/internal/backend"
	"neso/internal/backend/isolated"
	"neso/internal/infer"
	"neso/internal/lifecycle"
	"neso/internal/repository"
	"neso/internal/spelling"
	"neso/internal/worker"
)

// The calls between a check and its child.
const (
	loadMethod       = "load"
	installingMethod = "installing"
	sayMethod        = "say"
)

// Options say how to check.
type Options struct {
	// Command is the arguments, from the name on, that make this program call Work.
	Command []string
	// Flags has the values of the server's flags, by name, for Work's callback.
	Flags map[string][]string
	// Install lets a load fetch the runtimes that a server would.
	Install bool
	// Timeout bounds a model's load, unless that installs something. Zero is no bound.
	Timeout time.Duration
	// Parallel models are checked at once.
	Parallel int
	// Progress is told of installs, a line to each Write, from several goroutines.
	Progress io.Writer
}

// Select returns the named models, or with no names those that a server could load,
// and a warning for each thing in the repositories that it would pass over.
func Select(opts lifecycle.Options, names []string) ([]repository.Model, []Finding, error) {
	models, skipped, err := lifecycle.List(opts)
	if err != nil {
		return nil, nil, err
	}
	if len(models) == 0 {
		lines := []string{"there are no models to check; a repository holds MODEL/VERSION/FILE, such as ranker/1/model.onnx"}
		for _, f := range skippedFindings(skipped) {
			lines = append(lines, infer.Printable(f.String()))
		}
		return nil, nil, errors.New(strings.Join(lines, "\n"))
	}
	if len(names) == 0 && opts.Mode == lifecycle.Explicit && !slices.Contains(opts.StartWith, lifecycle.AllModels) {
		names = opts.StartWith
	}
	if len(names) == 0 {
		return models, skippedFindings(skipped), nil
	}
	var known []string
	for _, model := range models {
		known = append(known, model.Name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			fix := "name a folder in it, or none to check all"
			if meant := spelling.Nearest(name, known); meant != "" {
				fix = "did you mean " + infer.Quote(meant) + "?"
			}
			return nil, nil, fmt.Errorf("the repository has no model %s; %s", infer.Quote(name), fix)
		}
	}
	return slices.DeleteFunc(models, func(model repository.Model) bool { return !slices.Contains(names, model.Name) }), nil, nil
}

func skippedFindings(skipped []repository.Skipped) (findings []Finding) {
	for _, entry := range skipped {
		findings = append(findings, Finding{Kind: Warning, File: entry.Path, Message: "skipped: " + entry.Reason})
	}
	return findings
}

// Run checks the models, and calls each with their results in order. It fails only if
// ctx ends, and leaves no process behind.
func Run(ctx context.Context, opts Options, models []repository.Model, each func(*Model)) (*Report, error) {
	results := make([]chan result, len(models))
	queue := make(chan int, len(models))
	for i := range models {
		results[i] = make(chan result, 1)
		queue <- i
	}
	close(queue)
	for range min(max(opts.Parallel, 1), len(models)) {
		go func() {
			for i := range queue {
				results[i] <- opts.inChild(ctx, models[i])
			}
		}()
	}

	report := &Report{Format: format, Findings: []Finding{}}
	for i, pending := range results {
		r := <-pending
		if ctx.Err() != nil {
			continue
		}
		r.Model.Name, r.Model.Path = models[i].Name, models[i].Dir
		report.Models, report.Findings = append(report.Models, r.Model), appendNew(report.Findings, r.General...)
		each(&r.Model)
	}
	return report, ctx.Err()
}

// appendNew leaves out what every version or every child says alike.
func appendNew(findings []Finding, more ...Finding) []Finding {
	for _, f := range more {
		if !slices.Contains(findings, f) {
			findings = append(findings, f)
		}
	}
	return findings
}

// A job is what a child is asked.
type job struct {
	Flags   map[string][]string
	Model   repository.Model
	Install bool
}

// A result is its answer.
type result struct {
	Model Model
	// General findings are about no one model.
	General []Finding
}

func only(verdict Verdict, f Finding) result {
	return result{Model: Model{Verdict: verdict, Findings: []Finding{f}}}
}

// inChild gives a model a process of its own, which frees its memory for the next and
// takes the blow if it crashes.
func (o *Options) inChild(ctx context.Context, model repository.Model) (r result) {
	if ctx.Err() != nil {
		return r
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopClock := func() bool { return false }
	if o.Timeout > 0 {
		stopClock = time.AfterFunc(o.Timeout, cancel).Stop
	}
	defer stopClock()

	started := false
	child, err := worker.Start(ctx, worker.Options{
		Spec: backend.Spec{Name: model.Name, Log: slog.New(slog.DiscardHandler)}, Launch: isolated.LaunchSelf(o.Command, nil),
		Setup: func(ctx context.Context, l *worker.Link) error {
			if started {
				return errors.New("a check is not repeated")
			}
			started = true
			return l.Call(ctx, loadMethod, job{o.Flags, model, o.Install}, &r)
		},
		Methods: worker.Methods{
			installingMethod: func(context.Context, json.RawMessage) (any, error) { return stopClock(), nil },
			sayMethod:        worker.Handle(func(_ context.Context, line string) (any, error) { return io.WriteString(o.Progress, line) }),
		},
	})
	switch {
	case err == nil:
		stopClock()
		child.SetExpendable(true)
		defer context.AfterFunc(ctx, child.Kill)()
		child.Close()
		return r
	case ctx.Err() != nil:
		return only(Unchecked, Finding{Kind: Limit, Topic: "timeout", Message: fmt.Sprintf(
			"it had not loaded after %v, and a server would go on waiting; raise --load-timeout, or see where it stops with --log-verbose=1", o.Timeout)})
	case started:
		return only(Fails, Finding{Kind: Error, Message: "loading it would end the server: " + err.Error()})
	default:
		return only(Unchecked, Finding{Kind: Limit, Topic: "process", Message: err.Error()})
	}
}
