package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"neso/internal/infer"
	"neso/internal/repository"
)

// The model commands use plain flags. With a variable for each, a NESO_VERSION or a
// NESO_CONFIG that was set for another purpose would decide what a push does.
func (*program) modelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "model",
		Short: "Control the models of a running server",
		// Without these, cobra answers a misspelt subcommand with help and success.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	addURLFlag(cmd)
	cmd.AddCommand(modelListCommand(), modelLoadCommand(), modelUnloadCommand(), modelPushCommand(), modelRollbackCommand())
	return cmd
}

func addURLFlag(cmd *cobra.Command) {
	cmd.PersistentFlags().StringP("url", "u", "", "the server's HTTP `ADDRESS` (default $NESO_URL, or "+defaultURL+")")
	_ = cmd.RegisterFlagCompletionFunc("url", cobra.NoFileCompletions) // fails only for a missing flag
	addCredentialFlags(cmd)
}

// drivesServer has cmd take the arguments that its Use names, and call run with the
// server that the user means. The first argument is a model's name.
func drivesServer(cmd *cobra.Command, run func(*remote, []string) error) *cobra.Command {
	expected := strings.Fields(cmd.Use)[1:]
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		switch {
		case len(args) >= len(expected):
			return nil, cobra.ShellCompDirectiveNoFileComp
		case len(args) == 0:
			return modelNamesFrom(cmd, prefix), cobra.ShellCompDirectiveNoFileComp
		default:
			return nil, cobra.ShellCompDirectiveDefault
		}
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) != len(expected) {
			return fmt.Errorf("expected %s; see '%s --help'", cmp.Or(strings.Join(expected, " and "), "no arguments"), cmd.CommandPath())
		}
		if len(args) == 0 {
			return nil
		}
		return repository.CheckName(args[0])
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		r, err := newRemote(cmd.Context(), cmd)
		if err == nil {
			err = run(r, args)
		}
		return printableError(err)
	}
	return cmd
}

func modelListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the models, their versions and their states"}
	asJSON := jsonFlag(cmd)
	return drivesServer(cmd, func(r *remote, _ []string) error {
		rows, err := r.index()
		switch {
		case err != nil:
			return err
		case *asJSON:
			return json.NewEncoder(cmd.OutOrStdout()).Encode(rows)
		default:
			return writeIndex(cmd.OutOrStdout(), rows)
		}
	})
}

func writeIndex(out io.Writer, rows []modelRow) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MODEL\tVERSION\tSTATE\tREASON")
	cell := func(text string) string { return infer.Printable(cmp.Or(text, "-")) }
	for _, row := range rows {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", cell(row.Name), cell(row.Version), cell(row.State), strings.Join(printableLines(row.Reason), "\n\t\t\t"))
	}
	_ = table.Flush() // writing to memory cannot fail
	for line := range strings.Lines(text.String()) {
		if _, err := fmt.Fprintln(out, strings.TrimRight(line, " \n")); err != nil {
			return err
		}
	}
	return nil
}

func modelLoadCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "load NAME", Short: "Load a model from the server's repository, or reload it"}
	configFile := cmd.Flags().String("config", "", "use this pbtxt or JSON `FILE` as the model's config, until the next load")
	return drivesServer(cmd, func(r *remote, args []string) error {
		parameters := map[string]string{}
		if cmd.Flags().Changed("config") {
			text, err := configAsJSON(*configFile)
			if err != nil {
				return fmt.Errorf("--config: %w", err)
			}
			parameters["config"] = text
		}
		if err := r.post(controlPath(args[0], "load"), map[string]any{"parameters": parameters}, nil); err != nil {
			return err
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s is loaded\n", infer.Printable(args[0]))
		return err
	})
}

func modelUnloadCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "unload NAME", Short: "Unload a model or, on demand, put it to sleep"}
	return drivesServer(cmd, func(r *remote, args []string) error {
		// The call itself succeeds for any name, which would hide a misspelt one.
		rows, err := r.index()
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(rows, func(row modelRow) bool { return row.Name == args[0] }) {
			return fmt.Errorf("the server has no model %s; 'neso model list' shows those it has", infer.Quote(args[0]))
		}
		if err := r.post(controlPath(args[0], "unload"), struct{}{}, nil); err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s is unloaded\n", infer.Printable(args[0]))
		return err
	})
}

func modelRollbackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback NAME",
		Short: "Serve an earlier version of a model",
		Long: `Serve an earlier version of a model. No file changes. The rollback holds until the
next load, a new version or a restart.`,
	}
	to := versionFlag(cmd, "to", "serve version `N` (default: the highest below the one that serves)")
	asJSON := jsonFlag(cmd)
	return drivesServer(cmd, func(r *remote, args []string) error {
		path := controlPath(args[0], "rollback")
		if err := r.checkOwnRoute(path, "load it with a config whose version_policy names the version"); err != nil {
			return err
		}
		var serving modelRow
		request := struct {
			Version versionValue `json:"version,omitempty"`
		}{*to}
		if err := r.post(path, request, &serving); err != nil {
			return err
		}
		return writeServing(cmd.OutOrStdout(), serving, *asJSON)
	})
}

func writeServing(out io.Writer, serving modelRow, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(out).Encode(serving)
	}
	_, err := fmt.Fprintln(out, infer.Printable(serving.Name+" version "+serving.Version+" is serving"))
	return err
}

// A versionValue is a flag's version number, or empty if none was given.
type versionValue string

func versionFlag(cmd *cobra.Command, name, help string) *versionValue {
	value := new(versionValue)
	cmd.Flags().Var(value, name, help)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.NoFileCompletions) // fails only for a missing flag
	return value
}

func (v *versionValue) String() string { return string(*v) }
func (*versionValue) Type() string     { return "version" }

func (v *versionValue) Set(text string) error {
	number, err := infer.ParseVersion(text)
	if err != nil || number == infer.Latest {
		return errors.New("expected a version's number")
	}
	*v = versionValue(fmt.Sprint(number))
	return nil
}
