package runtimes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Python names the environment of the Python models that bring none.
const Python = "python"

// numPyFor returns the pinned NumPy, as no one release has wheels for every Python.
func numPyFor(base Interpreter) string {
	switch minor := base.Version[1]; {
	case minor >= 15:
		return "2.5.5"
	case minor == 14:
		return "2.3.5"
	}
	return "2.2.6"
}

// BasePython returns the user's --python, or else the system's.
func (f *Finder) BasePython(ctx context.Context) (Interpreter, error) {
	if f.Python == "" {
		path, err := exec.LookPath("python3")
		if err != nil {
			return Interpreter{}, errors.New("there is no python3 on the PATH; install Python 3.10 or later, or name one with --python")
		}
		base, err := Inspect(ctx, path)
		if err != nil {
			return base, fmt.Errorf("%w; name another with --python", err)
		}
		return base, nil
	}
	path := f.Python
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, "bin", "python")
	}
	path, err := exec.LookPath(path)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	var base Interpreter
	if err == nil {
		base, err = Inspect(ctx, path)
	}
	if err != nil {
		return base, fmt.Errorf("--python: %w", err)
	}
	return base, nil
}

// DefaultPython returns the user's --python, or else an environment with the pinned
// NumPy, which it installs if need be.
func (f *Finder) DefaultPython(ctx context.Context) (string, error) {
	base, err := f.BasePython(ctx)
	if err != nil || f.Python != "" {
		return base.Path, err
	}
	const orOwn = "or name a Python that has NumPy with --python"
	v := defaultVenv(base)
	python, err := f.venv(ctx, v)
	switch {
	case errors.Is(err, ErrOffline):
		return "", fmt.Errorf("%w; run 'neso runtime install python' with a network, %s", err, orOwn)
	case err != nil:
		return "", fmt.Errorf("%w\nCheck the network and pip's index settings ('python3 -m pip config list'), %s", err, orOwn)
	}
	return python, nil
}

func defaultVenv(base Interpreter) venv {
	version := numPyFor(base)
	return venv{base: base, kind: Python, key: version, what: fmt.Sprintf("NumPy %s for %v", version, base)}
}

func (f *Finder) pythonStatus(ctx context.Context) (Status, error) {
	base, err := f.BasePython(ctx)
	if err != nil && f.Python == "" {
		return Status{Name: Python, State: NotInstalled}, ctx.Err() // installing it says why
	}
	if err != nil {
		return Status{}, err
	}
	status := Status{Name: Python, Version: fmt.Sprintf("%d.%d.%d", base.Version[0], base.Version[1], base.Version[2]), State: NotInstalled}
	if f.Python != "" {
		status.State, status.Library = Own, base.Path
		return status, nil
	}
	folder, err := defaultVenv(base).folder(f)
	if dir, ok := folder.Find(); ok {
		status.State, status.Library = Installed, pythonIn(dir)
	}
	return status, err
}
