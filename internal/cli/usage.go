package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
)

// usage lists the flags by group, and leaves out those that do nothing.
func (s *flagSet) usage(cmd *cobra.Command) error {
	const column = 36
	var out strings.Builder
	fmt.Fprintf(&out, "Usage:\n  %s\n", cmd.UseLine())
	if cmd.Example != "" {
		fmt.Fprintf(&out, "\nExamples:\n%s\n", cmd.Example)
	}
	for _, g := range s.groups {
		if g.title == "" {
			continue
		}
		fmt.Fprintf(&out, "\n%s:\n", g.title)
		for _, f := range g.flags {
			if f.help == "" {
				continue
			}
			spelling := strings.TrimSpace("--" + f.name + " " + f.arg)
			if f.short != "" {
				spelling = "-" + f.short + ", " + spelling
			}
			if len(spelling) > column {
				fmt.Fprintf(&out, "  %s\n", spelling)
				spelling = ""
			}
			fmt.Fprintf(&out, "  %-*s  %s%s\n", column, spelling, f.help, f.notes())
		}
	}
	fmt.Fprintf(&out, "\n%s\n", s.footer)
	_, err := io.WriteString(cmd.OutOrStderr(), out.String())
	return err
}

func (f *flag) notes() string {
	switch {
	case f.repeatable:
		return " (repeatable)"
	case f.initial == "" || f.initial == "false":
		return ""
	default:
		return " (default " + f.initial + ")"
	}
}
