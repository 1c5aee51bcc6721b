package runtimes

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"neso/internal/infer"
)

// ErrOffline is an environment that has not been built, and may not be.
var ErrOffline = errors.New("--offline forbids fetching it")

// A venv is a virtual environment that Neso builds. It always has NumPy.
type venv struct {
	base            Interpreter
	kind, key, what string
	requirements    string   // a file, or empty
	pins            []string // or else the lines of one
}

// PythonWith returns the Python of an environment that has the packages in a
// requirements file, which it builds if need be.
func (f *Finder) PythonWith(ctx context.Context, requirements string) (string, error) {
	base, err := f.BasePython(ctx)
	if err != nil {
		return "", err
	}
	key, err := requirementsKey(requirements)
	if err != nil {
		return "", err
	}
	python, err := f.venv(ctx, venv{
		base: base, kind: "requirements", key: key, requirements: requirements,
		what: fmt.Sprintf("%s for %v", infer.Quote(requirements), base),
	})
	if errors.Is(err, ErrOffline) {
		err = fmt.Errorf("%w; load the model once with a network and without --offline, or give it a virtualenv of its own", err)
	}
	return python, err
}

func pythonIn(dir string) string { return filepath.Join(dir, "bin", "python") }

func (v venv) folder(f *Finder) (Folder, error) {
	return f.Folder(v.kind, fmt.Sprintln(v.base.Base, v.base.Version[:2], runtime.GOARCH, v.key), v.what)
}

func (f *Finder) venv(ctx context.Context, v venv) (python string, err error) {
	folder, err := v.folder(f)
	if err != nil {
		return "", err
	}
	if _, ok := folder.Find(); !ok && f.Offline {
		return "", fmt.Errorf("%s is not installed, and %w", v.what, ErrOffline)
	}
	dir, err := folder.Fill(ctx, func(dir string) error {
		folder.progress.say("Installing %s in %s", v.what, dir)
		if err := v.build(ctx, dir, folder.progress); err != nil {
			return err
		}
		folder.progress.say("Installed %s", v.what)
		return nil
	})
	if err != nil {
		return "", fmt.Errorf("cannot install %s: %w", v.what, err)
	}
	return pythonIn(dir), nil
}

func (v venv) build(ctx context.Context, dir string, p progress) error {
	scratch := filepath.Join(dir, "scratch")
	if err := os.Mkdir(scratch, 0o700); err != nil {
		return unwritable(err)
	}
	defer os.RemoveAll(scratch)
	if err := runPython(ctx, scratch, v.base.Base, "-m", "venv", "--without-pip", dir); err != nil {
		return fmt.Errorf("%s cannot make a virtual environment; install its venv module (python3-venv on Debian)\n%w", v.base.Base, err)
	}
	if err := v.lendPip(ctx, dir, scratch); err != nil {
		return err
	}
	if v.requirements != "" {
		if err := v.pipInstall(ctx, dir, scratch, p, "--requirement", v.requirements); err != nil {
			return err
		}
	}
	if v.pins != nil {
		file := filepath.Join(scratch, "requirements.txt")
		if err := os.WriteFile(file, []byte(strings.Join(v.pins, "\n")), 0o600); err != nil {
			return unwritable(err)
		}
		if err := v.pipInstall(ctx, dir, scratch, p, "--requirement", file); err != nil {
			return err
		}
	}
	// Second, so that the requirements choose their own NumPy and may be hash-checked.
	if found, _ := filepath.Glob(filepath.Join(globEscaper.Replace(dir), "lib*", "*", "site-packages", "numpy")); len(found) > 0 {
		return nil
	}
	return v.pipInstall(ctx, dir, scratch, p, "--only-binary=:all:", "numpy=="+numPyFor(v.base))
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// lendPip makes the user's pip, and none of the packages beside it, importable from
// scratch. That is quicker than ensurepip, which Debian leaves out.
func (v venv) lendPip(ctx context.Context, dir, scratch string) error {
	if v.base.Pip != "" {
		return os.Symlink(v.base.Pip, filepath.Join(scratch, "pip"))
	}
	err := runPython(ctx, scratch, pythonIn(dir), "-m", "ensurepip")
	if err == nil {
		return nil
	}
	if system, findErr := new(Finder).BasePython(ctx); findErr == nil && system.Pip != "" {
		return os.Symlink(system.Pip, filepath.Join(scratch, "pip"))
	}
	return fmt.Errorf("%s has no pip and cannot make one; install pip (python3-pip on Debian and Fedora)\n%w", v.base.Path, err)
}

// pipInstall shows pip's steps as progress, and returns its last words as the error.
func (v venv) pipInstall(ctx context.Context, dir, scratch string, p progress, args ...string) error {
	args = append([]string{"-m", "pip", "install", "--no-input", "--disable-pip-version-check", "--progress-bar=off", "--no-warn-script-location"}, args...)
	cmd := pythonCommand(ctx, pythonIn(dir), args...)
	cmd.Dir = scratch
	if v.requirements != "" {
		cmd.Dir = filepath.Dir(v.requirements) // pip finds local wheels from here
	}
	cmd.Env = append(cmd.Environ(), "PYTHONPATH="+scratch, "TMPDIR="+scratch, "PYTHONSAFEPATH=1", "PYTHONUNBUFFERED=1", "PIP_USER=false")
	output, sink := io.Pipe()
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = sink, sink, time.Second
	go func() { sink.CloseWithError(cmd.Run()) }()

	var said strings.Builder
	for lines := bufio.NewReader(output); ; {
		line, err := lines.ReadString('\n')
		said.WriteString(line)
		switch {
		case err == io.EOF:
			return nil
		case err != nil && ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return fmt.Errorf("pip failed with %w", withOutput(err, said.String()))
		case strings.HasPrefix(line, "Collecting "), strings.HasPrefix(line, "Building wheels "), strings.HasPrefix(line, "Successfully installed "):
			p.say("pip: %s", strings.TrimSpace(line))
		}
	}
}
