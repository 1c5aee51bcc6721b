package runtimes

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// A pin is one exact file on a Python package index.
type pin struct {
	project, version, sha256 string
	size                     int64
	selectors                []string // the flags that make pip choose this file
	backend                  string   // a source distribution's build backend
}

func (w Wheel) pin(project, version string) pin {
	return pin{project: project, version: version, sha256: w.SHA256, size: w.Size, selectors: []string{
		"--only-binary=:all:", "--implementation=cp", "--python-version=" + w.Python, "--abi=" + w.ABI, "--platform=" + w.Platform,
	}}
}

func (s *Source) pin(version string) pin {
	return pin{
		project: s.Project, version: version, sha256: s.SHA256, size: s.Size, backend: s.Backend,
		selectors: []string{"--no-binary=:all:", "--no-build-isolation", "--ignore-requires-python"},
	}
}

// download fetches a file into staging and returns its path. It goes through the
// user's pip, so that their index, proxy and certificate settings apply.
func (s slot) download(ctx context.Context, staging string, file pin, p progress) (archive string, err error) {
	python, err := s.pythonWithPip(ctx, staging)
	if err != nil {
		return "", err
	}
	scratch, err := os.MkdirTemp(staging, "download-")
	if err != nil {
		return "", unwritable(err)
	}
	requirements := filepath.Join(scratch, "requirements.txt")
	line := fmt.Sprintf("%s==%s --hash=sha256:%s\n", file.project, file.version, file.sha256)
	if err := os.WriteFile(requirements, []byte(line), 0o600); err != nil {
		return "", unwritable(err)
	}
	dest := filepath.Join(scratch, "file")
	cmd := stagedPython(ctx, scratch, python, append([]string{
		"-m", "pip", "download", "--quiet", "--no-input", "--disable-pip-version-check",
		"--no-deps", "--require-hashes", "--requirement", requirements, "--dest", dest,
	}, file.selectors...)...)
	if file.backend != "" {
		if err := file.standInForBackend(cmd, filepath.Join(scratch, "backend")); err != nil {
			return "", unwritable(err)
		}
	}
	stop := p.follow(file.size, func() int64 { return arrivedBytes(scratch) })
	err = runToEnd(cmd)
	stop(err == nil)
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	if err != nil {
		return "", fmt.Errorf("pip could not download it; check the network and pip's index settings ('python3 -m pip config list'), %s\n%w",
			orNameLibrary(s.Name), err)
	}
	entries, err := os.ReadDir(dest)
	if err != nil || len(entries) != 1 {
		return "", fmt.Errorf("pip reported success but did not leave one file; upgrade pip, %s", orNameLibrary(s.Name))
	}
	archive = filepath.Join(dest, entries[0].Name())
	return archive, file.check(archive)
}

const standInBackend = `import os

def prepare_metadata_for_build_wheel(directory, config_settings=None):
    os.mkdir(os.path.join(directory, %[1]q))
    with open(os.path.join(directory, %[1]q, "METADATA"), "w") as file:
        file.write(%[2]q)
    return %[1]q
`

// standInForBackend shadows the build backend. Even to download a source distribution,
// pip asks that for the name and version, and would install unpinned packages to do so.
func (p pin) standInForBackend(cmd *exec.Cmd, dir string) error {
	info := fmt.Sprintf("%s-%s.dist-info", strings.ReplaceAll(p.project, "-", "_"), p.version)
	metadata := fmt.Sprintf("Metadata-Version: 2.1\nName: %s\nVersion: %s\n", p.project, p.version)
	module := dir
	for name := range strings.SplitSeq(p.backend, ".") {
		module = filepath.Join(module, name)
		if err := os.MkdirAll(module, 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(module, "__init__.py"), fmt.Appendf(nil, standInBackend, info, metadata), 0o600); err != nil {
			return err
		}
	}
	imports := append([]string{dir}, filepath.SplitList(os.Getenv("PYTHONPATH"))...)
	cmd.Env = append(cmd.Env, "PYTHONPATH="+strings.Join(imports, ":"), "PIP_CHECK_BUILD_DEPENDENCIES=false")
	return nil
}

// check takes the hash again, so that what we load does not rest on the user's pip.
func (p pin) check(archive string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return err
	}
	if sum := hex.EncodeToString(hash.Sum(nil)); sum != p.sha256 {
		return fmt.Errorf("%s has SHA-256 %s, expected %s; check pip's index settings", filepath.Base(archive), sum, p.sha256)
	}
	return nil
}

// pythonWithPip returns the user's Python, or a throwaway environment made from it
// if it has no pip.
func (s slot) pythonWithPip(ctx context.Context, staging string) (string, error) {
	python, err := exec.LookPath("python3")
	if err != nil {
		return "", fmt.Errorf("it comes through pip, and there is no python3 on the PATH; install Python 3, %s", orNameLibrary(s.Name))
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
			python, orNameLibrary(s.Name), err)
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

func runPython(ctx context.Context, staging, python string, args ...string) error {
	return runToEnd(stagedPython(ctx, staging, python, args...))
}

func stagedPython(ctx context.Context, staging, python string, args ...string) *exec.Cmd {
	cmd := pythonCommand(ctx, python, args...)
	cmd.Env = append(os.Environ(),
		"TMPDIR="+staging,              // where arrivedBytes sees the download grow
		"PYTHONSAFEPATH=1",             // for the Pythons that it starts in turn
		"PIP_REQUIRE_VIRTUALENV=false", // nothing is installed into Python
	)
	cmd.WaitDelay = time.Second
	return cmd
}

// runToEnd returns the end of the output as its error.
func runToEnd(cmd *exec.Cmd) error {
	output, err := cmd.CombinedOutput()
	if err == nil {
		return nil
	}
	const keep = 8
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	return fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, strings.Join(lines[max(0, len(lines)-keep):], "\n"))
}

// arrivedBytes is how much of a download has arrived. Only recent versions of pip can
// report that to a program, but all write it to a temporary file of the same name.
func arrivedBytes(staging string) int64 {
	var largest int64
	files := os.DirFS(staging)
	wheels, _ := fs.Glob(files, "*/*.whl")
	sources, _ := fs.Glob(files, "*/*.tar.gz")
	for _, name := range append(wheels, sources...) {
		if info, err := fs.Stat(files, name); err == nil {
			largest = max(largest, info.Size())
		}
	}
	return largest
}
