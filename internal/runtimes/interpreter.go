package runtimes

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"neso/internal/infer"
)

// oldestMinor is of the oldest Python 3 that the worker runs on.
const oldestMinor = 10

// An Interpreter is a Python that is recent enough, with what is installed for it.
type Interpreter struct {
	// Path is the program itself, and not a version manager's script for it.
	Path    string
	Version [3]int
	// ABI says which wheels it takes, such as cpython-312-x86_64-linux-gnu.
	ABI string
	// Base is the file that Path leads to, out of any virtual environment.
	Base string
	// Pip and NumPy are the folders of those packages, or empty.
	Pip, NumPy string
	// Packages are the folders that it imports from.
	Packages []string
	// ID changes whenever the interpreter or its installed packages do.
	ID string
}

func (i Interpreter) String() string {
	return fmt.Sprintf("Python %d.%d.%d", i.Version[0], i.Version[1], i.Version[2])
}

// inspection imports no package, and runs on any Python so that an old one can be told so.
const inspection = `
import sys
sys.path = [entry for entry in sys.path if entry]
import json, os
def folder(name):
    if sys.version_info < (3, 4):
        return ""
    from importlib.util import find_spec
    spec = find_spec(name)
    return os.path.dirname(spec.origin) if spec and spec.origin else ""
def abi():
    if sys.version_info < (3, 4):
        return ""
    from importlib.machinery import EXTENSION_SUFFIXES
    return "".join(EXTENSION_SUFFIXES[:1]).rpartition(".")[0][1:]
print("\n" + json.dumps(dict(Path=sys.executable, Version=sys.version_info[:3], Base=os.path.realpath(sys.executable),
    ABI=abi(), Pip=folder("pip"), NumPy=folder("numpy"), Packages=sys.path)))
`

// inspected holds an Interpreter by program, as asking again would slow every wake.
var inspected sync.Map

// Inspect describes the Python at path, and refuses one that is too old.
func Inspect(ctx context.Context, path string) (Interpreter, error) {
	if known, ok := inspected.Load(path); ok {
		if i := known.(Interpreter); i.NumPy != "" && i.ID == i.identify(path) {
			return i, nil
		}
	}
	cmd := exec.CommandContext(ctx, path, "-c", inspection)
	var complaints bytes.Buffer
	cmd.Stderr, cmd.WaitDelay = &complaints, time.Second
	output, err := cmd.Output()
	if err != nil {
		return Interpreter{}, fmt.Errorf("cannot run %s: %w", infer.Quote(path), withOutput(err, complaints.String()))
	}
	var i Interpreter
	output = bytes.TrimSpace(output) // a sitecustomize module may have printed first
	if json.Unmarshal(output[bytes.LastIndexByte(output, '\n')+1:], &i) != nil || i.Path == "" {
		return i, fmt.Errorf("%s is not a Python interpreter", infer.Quote(path))
	}
	if i.Version[0] < 3 || i.Version[0] == 3 && i.Version[1] < oldestMinor {
		return i, fmt.Errorf("%s is %v, and models need 3.%d or later", infer.Quote(path), i, oldestMinor)
	}
	i.ID = i.identify(path)
	inspected.Store(path, i)
	return i, nil
}

// identify reads no package: an installer leaves a record for each beside it.
// Times are in seconds, as an image's layers keep no more.
func (i Interpreter) identify(program string) string {
	hash := sha256.New()
	note := func(path string) {
		if info, err := os.Stat(path); err == nil {
			fmt.Fprintf(hash, "%q %d %d\n", filepath.Base(path), info.Size(), info.ModTime().Unix())
		}
	}
	fmt.Fprintln(hash, i.Path, i.Version)
	note(program)
	note(i.Path)
	for _, dir := range i.Packages {
		entries, _ := os.ReadDir(dir) // Python too passes over what it cannot read
		for _, entry := range entries {
			switch name := entry.Name(); {
			case strings.HasSuffix(name, ".dist-info"):
				fmt.Fprintf(hash, "%q\n", name)
				note(filepath.Join(dir, name, "RECORD"))
			case strings.HasSuffix(name, ".pth"), strings.HasSuffix(name, ".egg-link"):
				note(filepath.Join(dir, name))
			case strings.HasSuffix(name, ".egg-info"), strings.HasSuffix(name, ".egg"):
				fmt.Fprintf(hash, "%q\n", name)
			}
		}
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// withOutput adds the end of a program's output to its error.
func withOutput(err error, output string) error {
	const keep = 20
	if output = strings.TrimSpace(output); output == "" {
		return err
	}
	lines := strings.Split(output, "\n")
	return fmt.Errorf("%w:\n%s", err, strings.Join(lines[max(0, len(lines)-keep):], "\n"))
}
