// Package environment chooses the Python that a model runs on, and prepares it in
// the runtimes' cache.
package environment

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/runtimes"
)

// Parameter names a model's packed environment, as on Triton.
const Parameter = "EXECUTION_ENV_PATH"

// An Environment is a Python that has NumPy.
type Environment struct {
	Python string
	// ID changes whenever the interpreter or its installed packages do.
	ID string
	// Variables do what activating it would, as NAME=VALUE.
	Variables []string

	interpreter runtimes.Interpreter
}

// For returns a model's environment, which it builds or unpacks if need be. The
// folders in spec must be absolute. framework, if set, is the built-in backend that is to run.
func For(ctx context.Context, finder *runtimes.Finder, spec backend.Spec, framework *runtimes.Framework) (Environment, error) {
	env, err := choose(ctx, finder, spec, framework)
	if err == nil && framework != nil && !env.interpreter.Has(framework.Package) {
		err = infer.Invalidf("the model's own environment, %s, lacks %s; install it there or list it in requirements.txt, or remove the environment to run on Neso's",
			infer.Quote(env.Python), framework.Package)
	}
	return env, err
}

func choose(ctx context.Context, finder *runtimes.Finder, spec backend.Spec, framework *runtimes.Framework) (Environment, error) {
	if path := spec.Config.GetParameters()[Parameter].GetStringValue(); path != "" {
		env, err := packed(ctx, finder, spec, strings.ReplaceAll(path, "$$TRITON_MODEL_DIRECTORY", spec.Dir))
		if err != nil {
			return env, fmt.Errorf("%s: %w", Parameter, err)
		}
		return env, nil
	}
	folders := []string{spec.VersionDir, spec.Dir}
	for _, folder := range folders {
		dir, err := VirtualenvIn(folder)
		if err != nil {
			return Environment{}, err
		}
		if dir != "" {
			return inFolder(ctx, dir)
		}
	}
	python, err := shared(ctx, finder, spec, framework)
	if err != nil {
		return Environment{}, err
	}
	return of(ctx, python)
}

// shared returns the Python of a model that brings none.
func shared(ctx context.Context, finder *runtimes.Finder, spec backend.Spec, framework *runtimes.Framework) (string, error) {
	file := filepath.Join(spec.VersionDir, "requirements.txt")
	if !exists(file) {
		file = filepath.Join(spec.Dir, "requirements.txt")
	}
	switch {
	case !exists(file):
	case finder.IgnoreRequirements:
		spec.Log.Info("not installing a model's requirements, as --python-requirements is false", "file", file)
	default:
		python, err := finder.PythonWith(ctx, file)
		if !errors.Is(err, runtimes.ErrOffline) || finder.Python == "" {
			return python, err
		}
		spec.Log.Warn("running on --python, as --offline forbids installing the model's requirements; if it has them, set --python-requirements=false", "file", file)
	}
	if framework != nil {
		return managed(ctx, finder, spec, framework)
	}
	return finder.DefaultPython(ctx)
}

// managed spares a machine without a card the download of a framework that needs one.
func managed(ctx context.Context, finder *runtimes.Finder, spec backend.Spec, framework *runtimes.Framework) (string, error) {
	needsGPU := config.GPUWishOf(spec.Config) == config.GPURequired
	if !framework.CPU.Exists() && !finder.Offline {
		asItIs := *finder
		asItIs.Offline = true
		if python, err := asItIs.FrameworkPython(ctx, framework, needsGPU); !errors.Is(err, runtimes.ErrOffline) {
			return python, err
		}
		if cards, why := gpu.Devices(); len(cards) == 0 {
			return "", infer.Errorf(infer.Unsupported, "the %s runtime needs an NVIDIA GPU, so it was not installed: %w; serve the model on a machine that has one, or name a Python that can run it here with --python",
				framework.Name, why)
		}
	}
	return finder.FrameworkPython(ctx, framework, needsGPU)
}

// exists is true of a dangling link too, which is better reported than passed over.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// IsFolder reports whether dir is a virtualenv or a conda environment.
func IsFolder(dir string) bool {
	return exists(filepath.Join(dir, "pyvenv.cfg")) || exists(filepath.Join(dir, "conda-meta"))
}

// VirtualenvIn returns the one virtualenv directly within folder, if it has any.
func VirtualenvIn(folder string) (found string, err error) {
	entries, _ := os.ReadDir(folder) // the model's file is then reported missing
	for _, entry := range entries {
		dir := filepath.Join(folder, entry.Name())
		if !exists(filepath.Join(dir, "pyvenv.cfg")) {
			continue
		}
		if found != "" {
			return "", infer.Invalidf("%s and %s are both virtualenvs; remove one, or choose with the parameter %s",
				infer.Quote(found), infer.Quote(dir), Parameter)
		}
		found = dir
	}
	return found, nil
}

func packed(ctx context.Context, finder *runtimes.Finder, spec backend.Spec, path string) (Environment, error) {
	dir, err := filepath.Abs(path)
	if err != nil {
		return Environment{}, err
	}
	info, err := os.Stat(dir)
	switch {
	case err != nil && !filepath.IsAbs(path):
		return Environment{}, fmt.Errorf("%w; begin a path within the model's folder with $$TRITON_MODEL_DIRECTORY/", err)
	case err != nil:
		return Environment{}, fmt.Errorf("%w; put the packed environment there, or correct the parameter", err)
	case !info.IsDir():
		if dir, err = unpacked(ctx, finder, dir, spec.Log); err != nil {
			return Environment{}, err
		}
	}
	env, err := inFolder(ctx, rootOf(dir))
	// Triton does this, and packed environments have come to rely on it.
	env.Variables = append(env.Variables, prepend("LD_LIBRARY_PATH", filepath.Join(rootOf(dir), "lib")))
	return env, err
}

// rootOf looks into the lone folder of an archive that was made from outside it.
func rootOf(dir string) string {
	if entries, _ := os.ReadDir(dir); len(entries) == 1 && entries[0].Name() != "bin" {
		return filepath.Join(dir, entries[0].Name())
	}
	return dir
}

func interpreterIn(dir string) (string, error) {
	for _, name := range []string{"python", "python3"} {
		path := filepath.Join(dir, "bin", name)
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	if path := filepath.Join(dir, "bin", "python"); exists(path) {
		return "", fmt.Errorf("%s links to a Python that this machine lacks; make the environment again here, or pack one with conda-pack", infer.Quote(path))
	}
	return "", fmt.Errorf("%s has no bin/python; expected a virtualenv or conda environment made on Linux", infer.Quote(dir))
}

func inFolder(ctx context.Context, dir string) (Environment, error) {
	python, err := interpreterIn(dir)
	if err != nil {
		return Environment{}, err
	}
	return of(ctx, python)
}

func of(ctx context.Context, python string) (Environment, error) {
	interpreter, err := runtimes.Inspect(ctx, python)
	if err != nil {
		return Environment{}, err
	}
	if interpreter.NumPy == "" {
		return Environment{}, fmt.Errorf("%s has no NumPy, which every Python model needs; install it there: python -m pip install numpy", infer.Quote(python))
	}
	env := Environment{Python: interpreter.Path, ID: interpreter.ID, interpreter: interpreter}
	bin := filepath.Dir(env.Python)
	if root := filepath.Dir(bin); exists(filepath.Join(root, "pyvenv.cfg")) {
		env.Variables = []string{"VIRTUAL_ENV=" + root, prepend("PATH", bin)}
	} else if IsFolder(root) {
		env.Variables = []string{"CONDA_PREFIX=" + root, prepend("PATH", bin)}
	}
	return env, nil
}

func prepend(variable, dir string) string {
	if rest := os.Getenv(variable); rest != "" {
		dir += string(filepath.ListSeparator) + rest
	}
	return variable + "=" + dir
}
