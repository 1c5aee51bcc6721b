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
	requirements    string     // a file, or empty
	packages        packageSet // or else one of Neso's, or empty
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
	if _, ok := folder.Find(); !ok {
		if f.Offline {
			return "", fmt.Errorf("%s is not installed, and %w", v.what, ErrOffline)
		}
		if err := f.consent(v.what); err != nil {
			return "", err
		}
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
	if v.packages != "" {
		if err := v.installSet(ctx, dir, scratch, p, v.packages); err != nil {
			return err
		}
	}
	// Second, so that the requirements choose their own NumPy and may be hash-checked.
	if found, _ := filepath.Glob(filepath.Join(globEscaper.Replace(dir), "lib*", "*", "site-packages", "numpy")); len(found) > 0 {
		return nil
	}
	return v.installSet(ctx, dir, scratch, p, Python, onlyWheels)
}

const onlyWheels = "--only-binary=:all:"

// installSet installs a set from its lock, or else lets pip resolve it with the given options.
func (v venv) installSet(ctx context.Context, dir, scratch string, p progress, set packageSet, options ...string) error {
	text, locked := set.lockFor(v.base)
	if locked {
		// The lock is whole, and older pips take a dependency with extras for an unpinned one.
		options = []string{"--require-hashes", "--no-deps", onlyWheels}
	} else {
		text = set.wanted()
		p.say("The runtime %s has no lock for %s, so its packages are not checked against pinned hashes", set, v.base.ABI)
	}
	file := filepath.Join(scratch, "requirements.txt")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		return unwritable(err)
	}
	return v.pipInstall(ctx, dir, scratch, p, append(options, "--requirement", file)...)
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
			line, _, _ = strings.Cut(line, " (from -r "+scratch) // a file that is gone afterwards
			p.say("pip: %s", strings.TrimSpace(line))
		}
	}
}
