package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"neso/internal/infer"
)

// A flag is one row of a command's table.
type flag struct {
	name  string
	alias string
	// short is a letter that may stand for the name, after one dash.
	short string
	// arg stands for the value in the help. A boolean has none.
	arg string
	// help is empty for a flag that is only there for Triton's command lines.
	help string
	// initial is the default, as the user would write it. Empty means none.
	initial    string
	repeatable bool
	// own marks a flag that Triton lacks. It must be spelt in full, so that adding
	// one never makes a working abbreviation ambiguous.
	own bool
	// completions are what a shell offers for the value.
	completions []string
	// set takes each value in turn. It may return an [inert] or a [refusal].
	set setter
}

// A group is the flags under one heading of the help.
type group struct {
	title string
	flags []flag
}

// listSeparator divides a repeatable flag's values in its variable. The values
// themselves hold commas and colons.
const listSeparator = ";"

func variable(name string) string {
	return "NESO_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

// A flagSet is a command's flags, and what its command line gave each.
type flagSet struct {
	groups []group
	flags  []*givenFlag
	// footer ends the help.
	footer string
}

// A givenFlag is a pflag.Value that only collects. Values are read later, in the
// table's order, by the same code wherever they came from.
type givenFlag struct {
	flag
	values []string
	// implied are a managed platform's, which come before the default and after all else.
	implied []sourced
}

// A sourced value knows where the user wrote it, for messages.
type sourced struct{ source, value string }

// imply takes an empty source for a value that is no user's.
func (g *givenFlag) imply(source, value string) {
	g.implied = append(g.implied, sourced{cmp.Or(source, "--"+g.name), value})
}

func (g *givenFlag) String() string { return g.initial }

func (g *givenFlag) Set(value string) error {
	g.values = append(g.values, value)
	return nil
}

// Type tells cobra's completion, by these names, what takes no value and what may
// come twice.
func (g *givenFlag) Type() string {
	switch {
	case g.arg == "":
		return "bool"
	case g.repeatable:
		return "stringArray"
	default:
		return "string"
	}
}

// addFlags gives cmd its flags, with the defaults replaced by any in overrides.
func (p *program) addFlags(cmd *cobra.Command, groups []group, overrides map[string]string) *flagSet {
	set := &flagSet{groups: groups, footer: "Each flag has a variable, such as NESO_RUNTIME_DIR. A boolean takes true, false or no value."}
	for _, g := range groups {
		for i := range g.flags {
			f := &g.flags[i]
			f.initial = cmp.Or(overrides[f.name], f.initial)
			given := &givenFlag{flag: *f}
			set.flags = append(set.flags, given)
			given.register(cmd)
		}
	}
	p.flags[cmd] = set
	cmd.SetUsageFunc(set.usage)
	return set
}

func (g *givenFlag) register(cmd *cobra.Command) {
	added := cmd.Flags().VarPF(g, g.name, g.short, g.help)
	added.Hidden = g.help == ""
	// These fail only for a flag that is missing or already registered.
	switch g.arg {
	case "":
		added.NoOptDefVal = "true"
		_ = cmd.RegisterFlagCompletionFunc(g.name, offer("true", "false"))
	case "DIR":
		_ = cmd.MarkFlagDirname(g.name)
	case "FILE":
	default:
		_ = cmd.RegisterFlagCompletionFunc(g.name, offer(g.completions...))
	}
}

func offer(words ...string) cobra.CompletionFunc {
	directive := cobra.ShellCompDirectiveNoFileComp
	if len(words) > 0 && strings.HasSuffix(words[0], "=") {
		directive |= cobra.ShellCompDirectiveNoSpace
	}
	return cobra.FixedCompletions(words, directive)
}

// A warning is about a value that was accepted and has no effect.
type warning struct{ source, reason string }

// settle returns the values from the command line, else the variable, else the platform, else the default.
func (g *givenFlag) settle(getenv func(string) string) (settled []sourced, warnings []warning) {
	source, values := "--"+g.name, g.values
	if len(values) == 0 {
		source, values = g.fromEnvironment(getenv)
		if len(values) == 1 && strings.HasSuffix(g.name, "-port") && strings.HasPrefix(values[0], "tcp://") {
			warnings = append(warnings, warning{source, "this is the address that Kubernetes sets for a Service of the same name, not a port"})
			values = nil
		}
	}
	for _, value := range values {
		settled = append(settled, sourced{source, value})
	}
	if len(settled) == 0 {
		settled = g.implied
	}
	if len(settled) == 0 && g.initial != "" {
		settled = []sourced{{source, g.initial}}
	}
	if !g.repeatable && len(settled) > 1 {
		settled = settled[len(settled)-1:]
	}
	return settled, warnings
}

// apply sets every flag to the values that it settles on.
func (s *flagSet) apply(getenv func(string) string) ([]warning, error) {
	var warnings []warning
	for _, f := range s.flags {
		settled, unused := f.settle(getenv)
		warnings = append(warnings, unused...)
		for _, given := range settled {
			source, value := given.source, given.value
			switch err := f.set(value).(type) { //nolint:errorlint // setters return these unwrapped
			case nil:
			case inert:
				warnings = append(warnings, warning{source, string(err)})
			case refusal:
				// The value is left out because it may be a secret.
				return nil, fmt.Errorf("%s: %w", source, err)
			default:
				return nil, fmt.Errorf("invalid value %s for %s: %w", infer.Quote(value), source, err)
			}
		}
	}
	return warnings, nil
}

func (f *flag) fromEnvironment(getenv func(string) string) (source string, values []string) {
	source = variable(f.name)
	if f.alias != "" && getenv(source) == "" {
		source = variable(f.alias)
	}
	switch value := getenv(source); {
	case value == "":
		return source, nil
	case f.repeatable:
		return source, strings.FieldsFunc(value, func(r rune) bool { return string(r) == listSeparator })
	default:
		return source, []string{value}
	}
}
