package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"neso/internal/backend/snapshotted"
	"neso/internal/cpu"
	"neso/internal/infer"
	"neso/internal/lifecycle"
	"neso/internal/observe"
	"neso/internal/server"
)

// snapshotWorker is the command line of the process that builds and checks snapshots.
var snapshotWorker = []string{"neso", "snapshot", "worker"}

func (s *settings) snapshotFlags() []flag {
	snapshots := &s.Snapshots
	snapshots.Worker = snapshotWorker
	modes := []string{"background", "before"}
	setVerify := func(value string) error {
		err := oneOf(&value, modes...)(value)
		snapshots.VerifyBefore = value == "before"
		return err
	}
	return []flag{
		{name: "snapshots", own: true, initial: "true", set: boolean(&snapshots.Enabled), help: "keep snapshots, which load at once"},
		{name: "snapshot-dir", own: true, arg: "DIR", set: text(&snapshots.Store.Dir), help: "where they go (default ~/.cache/neso/snapshots)"},
		{name: "snapshot-max-size", own: true, arg: "SIZE", initial: "32GiB", set: size(&snapshots.Store.MaxSize), help: "the most that they take together"},
		{name: "snapshot-verify", own: true, arg: "WHEN", initial: modes[0], set: setVerify, help: "check large files: background or before", completions: modes},
	}
}

func (p *program) snapshotCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "snapshot",
		Short: "Build, list, verify and prune the snapshots that models load from",
		// Without these, cobra answers a misspelt subcommand with help and success.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	var asJSON, all bool
	cmd.AddCommand(
		p.usesStore(&cobra.Command{
			Use:     "build --model-repository DIR [MODEL...]",
			Short:   "Build the snapshots that a server would, ahead of time",
			Example: "  neso snapshot build --model-repository models --snapshot-dir /opt/snapshots",
		}, (*storeCommand).build, "snapshot-max-size", nil),
		p.usesStore(&cobra.Command{
			Use:   "list",
			Short: "List the snapshots, or those of a repository's models",
			Args:  onlyFlags,
		}, func(c *storeCommand) error { return c.list(asJSON) }, "",
			&flag{name: "json", own: true, set: boolean(&asJSON), help: "print JSON"}),
		p.usesStore(&cobra.Command{
			Use:   "verify",
			Short: "Check every byte of the snapshots, and set damaged ones aside",
			Args:  onlyFlags,
		}, (*storeCommand).verify, "", nil),
		p.usesStore(&cobra.Command{
			Use:   "prune",
			Short: "Delete snapshots that are damaged, not needed or over the size limit",
			Long: `Delete damaged snapshots and what interrupted builds left, then the least recently used
until the rest are within the size limit. With --model-repository, also delete every
snapshot that its models do not need. One that a server has open always stays.`,
			Args: onlyFlags,
		}, func(c *storeCommand) error { return c.prune(all) }, "snapshot-max-size",
			&flag{name: "all", own: true, set: boolean(&all), help: "delete every snapshot"}),
		&cobra.Command{
			Use:    snapshotWorker[2],
			Hidden: true,
			Args:   cobra.NoArgs,
			RunE:   func(cmd *cobra.Command, _ []string) error { return server.RunSnapshotWorker(cmd.Context()) },
		})
	return cmd
}

// A storeCommand is one run of a snapshot command.
type storeCommand struct {
	*cobra.Command
	settings
	names []string // of models
	cache *snapshotted.Cache
}

// usesStore gives cmd those of serve's flags that decide which snapshot a model has,
// with one more of serve's and one of its own if they are set.
func (p *program) usesStore(cmd *cobra.Command, run func(*storeCommand) error, more string, own *flag) *cobra.Command {
	c := &storeCommand{Command: cmd}
	store := c.pick("snapshot-dir", more)
	if own != nil {
		store = append(store, *own)
	}
	flags := p.addFlags(cmd, []group{
		{"Flags", store},
		{"Models, as for serve", c.pick("model-repository", "download-dir", "model-config-name", "model-namespacing",
			"disable-auto-complete-config", "strict-model-config", "backend-config", "backend-directory", "backend-libraries", "threads")},
		{"Runtimes", runtimeFlags(&c.Runtimes)},
	}, nil)
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = func(_ *cobra.Command, names []string) error {
		warnings, err := flags.apply(os.Getenv)
		if err := errors.Join(err, c.resolve()); err != nil {
			return err
		}
		c.names, c.Runtimes.Progress = names, os.Stderr
		c.Log = observe.NewLogger(os.Stderr, observe.LogOptions{Warning: true, Error: true})
		for _, w := range warnings {
			c.Log.Warn("setting has no effect", "setting", w.source, "reason", w.reason)
		}
		if c.Threads == 0 {
			c.Threads = cpu.Limit()
		}
		release, err := c.download(cmd.Context(), names)
		if err != nil {
			return err
		}
		defer release()
		models := &c.Engine.Models
		models.Log = c.Log
		if models.Backends, c.cache, err = c.SnapshottedBackends(cpu.NewBudget(c.Threads), c.Log); err != nil {
			return err
		}
		defer c.cache.Close()
		defer c.AddPython(models, c.Threads, c.cache.Store(), new(observe.Custom))()
		c.AddLibraries(new(observe.Custom))
		return run(c)
	}
	return cmd
}

// pick returns some of serve's flags.
func (s *settings) pick(names ...string) (picked []flag) {
	for _, g := range s.flags() {
		picked = append(picked, slices.DeleteFunc(g.flags, func(f flag) bool { return !slices.Contains(names, f.name) })...)
	}
	return picked
}

func (c *storeCommand) hasRepository() bool { return len(c.Engine.Models.Repositories) > 0 }

func (c *storeCommand) printf(format string, args ...any) {
	fmt.Fprintf(c.OutOrStdout(), format, args...)
}

// A servedVersion is a model version that a snapshot serves.
type servedVersion struct {
	Name    string `json:"name"`
	Version int64  `json:"version"`
}

func (v servedVersion) String() string {
	if v.Name == "" {
		return "-"
	}
	name := v.Name
	if quoted := fmt.Sprintf("%q", name); quoted[1:len(quoted)-1] != name || strings.Contains(name, " ") {
		name = quoted
	}
	return fmt.Sprintf("%s/%d", name, v.Version)
}

// served returns, by entry, the repositories' versions that it serves. unknown joins
// the errors of the models whose snapshots cannot be told.
func (c *storeCommand) served(ctx context.Context) (byEntry map[string][]servedVersion, unknown, err error) {
	wanted, err := lifecycle.Survey(c.Engine.Models)
	if err != nil {
		return nil, nil, err
	}
	byEntry = map[string][]servedVersion{}
	for _, w := range wanted {
		ids, err := c.entriesOf(ctx, w)
		if err != nil && !hasNoSnapshot(err) {
			unknown = errors.Join(unknown, fmt.Errorf("model %s: %w", infer.Quote(w.Spec.Name), err))
		}
		for _, id := range ids {
			byEntry[id] = append(byEntry[id], servedVersion{w.Spec.Name, w.Spec.Version})
		}
	}
	return byEntry, unknown, ctx.Err()
}

func (c *storeCommand) entriesOf(ctx context.Context, w lifecycle.Wanted) ([]string, error) {
	if server.IsPython(w.Backend) {
		// Only its code knows its keys, so all that this version has made count.
		infos, err := c.cache.Store().List()
		var ids []string
		for _, info := range infos {
			if info.Key != nil && info.Model == w.Spec.Name && info.Version == w.Spec.Version {
				ids = append(ids, info.ID)
			}
		}
		return ids, err
	}
	b, ok := w.Backend.(*snapshotted.Backend)
	if !ok {
		return nil, w.Err
	}
	src, err := b.Source(ctx, w.Spec)
	if err != nil {
		return nil, err
	}
	return c.cache.Store().Serves(ctx, src)
}

// hasNoSnapshot tells a model that goes without a snapshot from one that is broken.
func hasNoSnapshot(err error) bool {
	return errors.Is(err, snapshotted.ErrOptedOut) || errors.Is(err, snapshotted.ErrUnsupported) || infer.CodeOf(err) == infer.Unsupported
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
