package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"neso/internal/runtimes"
)

func runtimeFlags(finder *runtimes.Finder) []flag {
	var prefixes []string
	for _, name := range runtimes.Names() {
		if name != runtimes.Python {
			prefixes = append(prefixes, name+"=")
		}
	}
	return []flag{
		{name: "offline", own: true, set: boolean(&finder.Offline), help: "never download a runtime"},
		{name: "runtime-dir", own: true, arg: "DIR", set: text(&finder.Dir), help: "where runtimes go (default ~/.cache/neso/runtimes)"},
		{name: "runtime-library", own: true, arg: "NAME=PATH", repeatable: true, set: ownLibrary(finder), help: "use a library that you have", completions: prefixes},
		{name: "python", own: true, arg: "PATH", set: text(&finder.Python), help: "the Python of models that bring none"},
	}
}

func ownLibrary(finder *runtimes.Finder) setter {
	return func(value string) error {
		name, path, _ := strings.Cut(value, "=")
		if path == "" {
			return errors.New("expected NAME=PATH, such as onnxruntime=/usr/lib/libonnxruntime.so")
		}
		if name == runtimes.Python {
			return errors.New("name a Python with --python PATH")
		}
		if finder.Libraries == nil {
			finder.Libraries = map[string]string{}
		}
		finder.Libraries[name] = path
		return runtimes.CheckName(name)
	}
}

func (p *program) runtimeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "runtime",
		Short: "Install and list the libraries that run models",
		// Without these, cobra answers a misspelt subcommand with help and success.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		p.usesRuntimes(installRuntimes, &cobra.Command{
			Use:       "install NAME...",
			Short:     "Install runtimes, and print the path of each library",
			Example:   "  neso runtime install " + runtimes.ONNXRuntime,
			ValidArgs: runtimes.Names(),
		}),
		p.usesRuntimes(listRuntimes, &cobra.Command{
			Use:               "list",
			Short:             "List the runtimes, and which are installed",
			Args:              cobra.NoArgs,
			ValidArgsFunction: cobra.NoFileCompletions,
		}))
	return cmd
}

func (p *program) usesRuntimes(run func(*cobra.Command, *runtimes.Finder, []string) error, cmd *cobra.Command) *cobra.Command {
	finder := &runtimes.Finder{Progress: os.Stderr}
	flags := p.addFlags(cmd, []group{{"Flags", runtimeFlags(finder)}}, nil)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if _, err := flags.apply(os.Getenv); err != nil {
			return err
		}
		return run(cmd, finder, args)
	}
	return cmd
}

func installRuntimes(cmd *cobra.Command, finder *runtimes.Finder, names []string) error {
	if len(names) == 0 {
		return fmt.Errorf("name a runtime to install: %s", strings.Join(runtimes.Names(), ", "))
	}
	for _, name := range names {
		if err := runtimes.CheckName(name); err != nil {
			return err
		}
	}
	for _, name := range names {
		library, err := finder.Library(cmd.Context(), name)
		if err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), library)
	}
	return nil
}

func listRuntimes(cmd *cobra.Command, finder *runtimes.Finder, _ []string) error {
	statuses, err := finder.List(cmd.Context())
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tVERSION\tSTATE\tLIBRARY")
	for _, s := range statuses {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", s.Name, cmp.Or(s.Version, "-"), s.State, cmp.Or(s.Library, "-"))
	}
	return table.Flush()
}
