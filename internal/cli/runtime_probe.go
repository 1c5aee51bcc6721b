package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"neso/internal/infer"
	"neso/internal/native/llama"
	"neso/internal/runtimes"
)

const (
	probeCommandName = "runtime-probe"
	probeTimeout     = 20 * time.Second
)

// A probe is what a child process found out by loading libllama. A library that is
// foreign, or made for another processor, may crash whoever loads it.
type probe struct {
	Features, Missing []string
	Failure           string
}

func runtimeProbeCommand() *cobra.Command {
	return &cobra.Command{
		Use: probeCommandName, Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var found probe
			if library, err := llama.Open(args[0]); err != nil {
				found.Failure, _, _ = strings.Cut(err.Error(), "; ") // the warning has its own fix
			} else {
				found.Features, found.Missing = library.Features(), library.Missing()
			}
			fmt.Fprintln(cmd.OutOrStdout()) // the library may have printed part of a line
			return json.NewEncoder(cmd.OutOrStdout()).Encode(found)
		},
	}
}

func probeLibrary(ctx context.Context, library string) probe {
	self, err := os.Executable()
	if err != nil {
		return probe{Failure: err.Error()}
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, self, probeCommandName, library)
	cmd.Args[0], cmd.WaitDelay = "neso", time.Second
	output, err := cmd.Output()

	var found probe
	output = bytes.TrimSpace(output)
	if json.Unmarshal(output[bytes.LastIndexByte(output, '\n')+1:], &found) == nil {
		return found
	}
	if ctx.Err() != nil {
		return probe{Failure: fmt.Sprintf("it did not load within %v", probeTimeout)}
	}
	found.Failure = "it ended the process that loaded it"
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		said, _, _ := strings.Cut(strings.TrimSpace(string(exit.Stderr)), "\n")
		if said == "" {
			said = exit.String()
		}
		found.Failure += ", with " + infer.Quote(said)
	}
	return found
}

// warning says what is wrong with the library that was probed, if anything, and the fix.
func (p probe) warning(s runtimes.Status) string {
	fix := fmt.Sprintf("'neso runtime install %s' builds one for this processor", s.Name)
	switch {
	case s.State == runtimes.Own:
		fix = "leave out --runtime-library, and " + fix
	case !s.Portable:
		fix = "delete its folder, and install it again with a recent compiler"
	}
	switch {
	case p.Failure != "":
		return fmt.Sprintf("%s does not load: %s; %s", s.Name, p.Failure, fix)
	case len(p.Missing) > 0:
		return fmt.Sprintf("%s is a slow build, without this processor's %s; %s", s.Name, strings.Join(p.Missing, ", "), fix)
	}
	return ""
}
