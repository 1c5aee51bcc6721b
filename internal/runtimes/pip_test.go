package runtimes

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestModulesAreNotTakenFromTheWorkingDirectory(t *testing.T) {
	cmd := pythonCommand(t.Context(), "python3", "-m", "json.tool", "--compact")
	cmd.Dir, cmd.Stdin = t.TempDir(), strings.NewReader("[1, 2]")
	if err := os.WriteFile(filepath.Join(cmd.Dir, "json.py"), []byte("raise SystemExit(1)"), 0o600); err != nil {
		t.Fatal(err)
	}
	if output, err := cmd.CombinedOutput(); err != nil || string(output) != "[1,2]\n" {
		t.Errorf("got %q and %v", output, err)
	}
}
