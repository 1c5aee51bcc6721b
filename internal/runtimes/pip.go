package runtimes

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// download fetches the wheel into staging and returns its path. It goes through
// the user's pip, so that their index, proxy and certificate settings apply.
func (s slot) download(ctx context.Context, staging string) (string, error) {
	python, err := s.pythonWithPip(ctx, staging)
	if err != nil {
		return "", err
	}
	requirements := filepath.Join(staging, "requirements.txt")
	pin := fmt.Sprintf("%s==%s --hash=sha256:%s\n", s.name, s.version, s.wheel.sha256)
	if err := os.WriteFile(requirements, []byte(pin), 0o600); err != nil {
		return "", unwritable(err)
	}
	dest := filepath.Join(staging, "wheel")
	err = runPython(ctx, staging, python, "-m", "pip", "download",
		"--quiet", "--no-input", "--disable-pip-version-check",
		"--no-deps", "--only-binary=:all:", "--implementation=cp",
		"--python-version="+s.wheel.python, "--abi="+s.wheel.abi, "--platform="+s.wheel.platform,
		"--require-hashes", "--requirement", requirements, "--dest", dest)
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	if err != nil {
		return "", fmt.Errorf("pip could not download it; check the network and pip's index settings ('python3 -m pip config list'), %s\n%w",
			orNameLibrary(s.name), err)
	}
	entries, err := os.ReadDir(dest)
	if err != nil || len(entries) != 1 {
		return "", fmt.Errorf("pip reported success but did not leave one wheel; upgrade pip, %s", orNameLibrary(s.name))
	}
	return filepath.Join(dest, entries[0].Name()), nil
}

// pythonWithPip returns the user's Python, or a throwaway environment made from it
// if it has no pip.
func (s slot) pythonWithPip(ctx context.Context, staging string) (string, error) {
	python, err := exec.LookPath("python3")
	if err != nil {
		return "", fmt.Errorf("it comes through pip, and there is no python3 on the PATH; install Python 3, %s", orNameLibrary(s.name))
	}
	if runPython(ctx, staging, python, "-c", withoutWorkingDir+"import pip") == nil {
		return python, nil
	}
	venv := filepath.Join(staging, "venv")
	err = runPython(ctx, staging, python, "-m", "venv", venv)
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	if err != nil {
		return "", fmt.Errorf("%s has no pip and cannot make one; install pip (python3-pip on Debian and Fedora), %s\n%w",
			python, orNameLibrary(s.name), err)
	}
	return filepath.Join(venv, "bin", "python"), nil
}

// withoutWorkingDir begins a program for -c. Python 3.10 lacks PYTHONSAFEPATH.
const withoutWorkingDir = "import sys; sys.path[:] = filter(None, sys.path); "

// pythonCommand runs "-m MODULE" without importing from the working directory.
func pythonCommand(ctx context.Context, python string, args ...string) *exec.Cmd {
	if args[0] == "-m" {
		const run = "import runpy; runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
		args = append([]string{"-c", withoutWorkingDir + run}, args[1:]...)
	}
	return exec.CommandContext(ctx, python, args...)
}

// runPython returns the end of the output as its error.
func runPython(ctx context.Context, staging, python string, args ...string) error {
	cmd := pythonCommand(ctx, python, args...)
	cmd.Env = append(os.Environ(),
		"TMPDIR="+staging,              // where wheelBytes sees the download grow
		"PYTHONSAFEPATH=1",             // for the Pythons that it starts in turn
		"PIP_REQUIRE_VIRTUALENV=false", // nothing is installed into Python
	)
	cmd.WaitDelay = time.Second
	output, err := cmd.CombinedOutput()
	if err == nil {
		return nil
	}
	const keep = 8
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	return fmt.Errorf("%s: %w: %s", filepath.Base(python), err, strings.Join(lines[max(0, len(lines)-keep):], "\n"))
}

// wheelBytes is how much of the wheel has arrived. Only recent versions of pip can
// report that to a program, but all write it to a temporary file of the same name.
func wheelBytes(staging string) int64 {
	var largest int64
	files := os.DirFS(staging)
	partial, _ := fs.Glob(files, "*/*.whl")
	for _, name := range partial {
		if info, err := fs.Stat(files, name); err == nil {
			largest = max(largest, info.Size())
		}
	}
	return largest
}
