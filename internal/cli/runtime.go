package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"neso/internal/backend/builtin"
	"neso/internal/backend/llamacpp"
	"neso/internal/runtimes"
)

// runtimeFlags also tells finder which runtimes there are.
func runtimeFlags(finder *runtimes.Finder) []flag {
	finder.Catalog = builtin.Runtimes()
	var prefixes []string
	for _, name := range finder.Catalog.Names() {
		if !runtimes.IsEnvironment(name) {
			prefixes = append(prefixes, name+"=")
		}
	}
	return []flag{
		{name: "offline", own: true, set: boolean(&finder.Offline), help: "never download a runtime"},
		{name: "portable", own: true, set: boolean(&finder.Portable), help: "compile for every processor, as an image needs"},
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
		if runtimes.IsEnvironment(name) {
			return errors.New("name a Python with --python PATH")
		}
		if finder.Libraries == nil {
			finder.Libraries = map[string]string{}
		}
		finder.Libraries[name] = path
		return finder.Catalog.CheckName(name)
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
	var forGPUs bool
	install := func(cmd *cobra.Command, finder *runtimes.Finder, names []string) error {
		for i := 0; forGPUs && i < len(names); i++ {
			names[i] = finder.Catalog.ForGPUs(names[i])
		}
		return installRuntimes(cmd, finder, names)
	}
	cmd.AddCommand(
		p.usesRuntimes(install, &cobra.Command{
			Use:       "install NAME...",
			Short:     "Install runtimes, and print the path of each library",
			Example:   "  neso runtime install onnxruntime\n  neso runtime install --portable llamacpp",
			ValidArgs: builtin.Runtimes().Names(),
		}, flag{name: "gpu", own: true, set: boolean(&forGPUs), help: "install NAME-gpu, the build for NVIDIA cards, if there is one"}),
		p.usesRuntimes(listRuntimes, &cobra.Command{
			Use:               "list",
			Short:             "List the runtimes, which are installed, and their instruction sets",
			Args:              cobra.NoArgs,
			ValidArgsFunction: cobra.NoFileCompletions,
		}))
	return cmd
}

func (p *program) usesRuntimes(run func(*cobra.Command, *runtimes.Finder, []string) error, cmd *cobra.Command, more ...flag) *cobra.Command {
	finder := &runtimes.Finder{Progress: os.Stderr}
	flags := p.addFlags(cmd, []group{{"Flags", append(more, runtimeFlags(finder)...)}}, nil)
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
		return fmt.Errorf("name a runtime to install: %s", strings.Join(finder.Catalog.Names(), ", "))
	}
	for _, name := range names {
		if err := finder.Catalog.CheckName(name); err != nil {
			return err
		}
	}
	for _, name := range names {
		library, err := finder.Install(cmd.Context(), name, finder.Portable)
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
	var text strings.Builder
	var warnings []string
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tVERSION\tSTATE\tLIBRARY\tINSTRUCTIONS")
	for _, s := range statuses {
		var found probe
		if s.Name == llamacpp.Definition.Runtime.Name && s.Library != "" {
			found = probeLibrary(cmd.Context(), s.Library)
		}
		if warning := found.warning(s); warning != "" {
			warnings = append(warnings, warning)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", s.Name, cmp.Or(s.Version, "-"), s.State, cmp.Or(s.Library, "-"), strings.Join(found.Features, ","))
	}
	if err := cmp.Or(cmd.Context().Err(), table.Flush()); err != nil {
		return err
	}
	for line := range strings.Lines(text.String()) {
		fmt.Fprintln(cmd.OutOrStdout(), strings.TrimRight(line, " \n"))
	}
	for _, warning := range warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", warning)
	}
	return nil
}
