package check

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"slices"
	"sync/atomic"

	"neso/internal/backend/isolated"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/lifecycle"
	"neso/internal/server"
	"neso/internal/worker"
)

// Work is the child's side. configure turns Options.Flags into the server's options. If
// it gives them a log, that gets every record too.
func Work(configure func(flags map[string][]string, progress io.Writer) (server.Options, error)) error {
	isolated.SettleIn("neso-check")
	return worker.Serve(func(l *worker.Link) worker.Child {
		var unload atomic.Pointer[func(context.Context) error]
		load := func(ctx context.Context, j job) (any, error) {
			opts, err := configure(j.Flags, speaker{l})
			if err != nil {
				return nil, err
			}
			r, stop := j.run(ctx, opts, l)
			unload.Store(&stop)
			return r, nil
		}
		return worker.Child{Methods: worker.Methods{
			loadMethod: worker.Handle(load),
			"close":    func(ctx context.Context, _ json.RawMessage) (any, error) { return nil, (*unload.Load())(ctx) },
		}}
	})
}

// A speaker writes to the parent's Options.Progress.
type speaker struct{ link *worker.Link }

func (s speaker) Write(line []byte) (int, error) {
	return len(line), s.link.Notify(sayMethod, string(line))
}

func (j job) run(ctx context.Context, opts server.Options, l *worker.Link) (_ result, unload func(context.Context) error) {
	log := newRecorder(j.Model)
	if opts.Log == nil {
		opts.Log = slog.New(log)
	} else {
		opts.Log = slog.New(slog.NewMultiHandler(log, opts.Log.Handler()))
	}
	var missing atomic.Pointer[string]
	opts.Runtimes.Progress = speaker{l}
	opts.Runtimes.Consent = func(what string) error {
		if j.Install {
			return l.Notify(installingMethod, nil)
		}
		missing.Store(&what)
		return errors.New("a check installs nothing without --install")
	}

	rehearsal, unload := server.Rehearse(ctx, opts, j.Model)
	m := judge(rehearsal, missing.Load(), opts.Engine.Models.Config)
	own, general := log.warnings(rehearsal.Draft)
	m.Findings = appendNew(m.Findings, slices.Concat(own, skippedFindings(rehearsal.Skipped))...)
	if m.Verdict != Fails {
		m.Findings = append(m.Findings, departuresOf(rehearsal, j.Model.Dir, &opts)...)
	}
	for i, f := range m.Findings {
		m.Findings[i] = f.locatedIn(j.Model.Dir)
	}
	return result{m, general}, unload
}

// judge gives the verdict. missing is the runtime that the load asked for in vain, if any.
func judge(r lifecycle.Rehearsal, missing *string, opts config.Options) Model {
	m := Model{Verdict: Loads, Versions: r.Wanted, Findings: []Finding{}}
	if r.Draft != nil {
		m.Backend = cmp.Or(r.Draft.Config().GetBackend(), r.Draft.Config().GetPlatform())
	}
	// Other backends' models may add to their configs.
	if missing != nil && r.Draft != nil && slices.Contains(graphBackends, m.Backend) {
		if err := r.Draft.CheckUnopened(opts); err != nil {
			missing, r.Failure.Reason = nil, err.Error()
		}
	}
	switch {
	case !r.Failure.Failed:
	case missing != nil:
		needs := "it needs "
		if r.Draft != nil && r.Draft.Config().GetEnsembleScheduling() != nil {
			needs = "a member needs "
		}
		m.Verdict, m.Findings = Unchecked, []Finding{{Kind: Limit, Topic: "runtime", Message: needs + *missing + ", which is not installed, " +
			"so it was not loaded, nor its config compared with its files; add --install to fetch it, as a server would"}}
	default:
		failure := Finding{Kind: Error, Message: r.Failure.Reason}
		if r.Failure.Version != infer.Latest {
			failure.Version = &r.Failure.Version
		}
		m.Verdict, m.Findings = Fails, []Finding{failure}
	}
	return m
}
