package runtimes

import (
	"archive/zip"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"neso/internal/gpu"
)

// ForGPUs returns the name of a runtime's build for cards, or name if it has no other.
func (c Catalog) ForGPUs(name string) string {
	if c.CheckName(name+gpuSuffix) == nil {
		return name + gpuSuffix
	}
	return name
}

// Has reports whether Library would succeed without an install. It does not start
// NVIDIA's driver unless some build of the runtime is there.
func (f *Finder) Has(name string) bool {
	if _, own := f.Libraries[name]; own {
		return true
	}
	r, unknown := f.Catalog.lookup(name)
	root, err := f.root()
	if unknown != nil || err != nil {
		return false
	}
	entries, _ := os.ReadDir(filepath.Join(root, layout)) // no folder, no runtimes
	if !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.IsDir() && strings.HasPrefix(e.Name(), r.Name+"-"+r.Version) }) {
		return false
	}
	s, err := f.slot(r)
	return err == nil && s.installed()
}

func (s slot) downloadSize() int64 {
	size := s.wheel.Size
	for _, c := range s.Companions {
		size += c.Size
	}
	return size
}

// addCompanions puts their libraries beside those in dir, and records the sizes of all.
func (s slot) addCompanions(ctx context.Context, staging, dir string, p progress) error {
	for _, c := range s.Companions {
		p.say("Fetching %s %s (%.0f MB)", c.Project, c.Version, float64(c.Size)/1e6)
		archive, err := s.download(ctx, staging, c.pin(c.Project, c.Version), p)
		if err != nil {
			return err
		}
		if err := c.unpack(archive, dir); err != nil {
			return fmt.Errorf("unpacking %s: %w", c.Project, err)
		}
		_ = os.Remove(archive) // only to need less room; the staging folder goes anyway
	}
	libraries, _ := fs.Glob(os.DirFS(dir), "*.so*")
	return writeManifest(dir, libraries)
}

func (c Companion) unpack(archive, dir string) error {
	contents, err := zip.OpenReader(archive)
	if err != nil {
		return err
	}
	defer contents.Close()
	for _, member := range contents.File {
		switch name := strings.ToLower(path.Base(member.Name)); {
		case member.FileInfo().IsDir():
		case strings.HasPrefix(name, "license"):
			err = keep(contents, member.Name, filepath.Join(dir, "licenses", c.Project))
		case strings.Contains(name, ".so.") && !strings.Contains(name, ".alt."):
			err = keep(contents, member.Name, dir)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// hostArchitectures lists the compute capabilities of the machine's cards, as nvcc numbers them.
func hostArchitectures() []string {
	cards, _ := gpu.Devices() // without any, the build is for all
	var all []string
	for _, card := range cards {
		all = append(all, strconv.Itoa(card.Major*10+card.Minor))
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// cudaOptions are CMake's further ones for a build with CUDA, and otherwise none.
func (s slot) cudaOptions() ([]string, error) {
	if !s.Source.CUDA {
		return nil, nil
	}
	candidates := []string{"nvcc", "/usr/local/cuda/bin/nvcc"}
	if named := os.Getenv("CUDACXX"); named != "" {
		candidates = []string{named}
	}
	i := slices.IndexFunc(candidates, onPath)
	if i < 0 {
		return nil, fmt.Errorf("it is compiled here, and there is no %s; install NVIDIA's CUDA Toolkit, name its nvcc in CUDACXX, %s",
			strings.Join(candidates, " or "), orNameLibrary(s.Name))
	}
	nvcc, err := exec.LookPath(candidates[i])
	if err == nil {
		nvcc, err = filepath.EvalSymlinks(nvcc)
	}
	if err == nil {
		nvcc, err = filepath.Abs(nvcc)
	}
	toolkit := filepath.Dir(filepath.Dir(nvcc))
	// The result links the toolkit's cuBLAS, which the system's loader may not know of.
	options := []string{"-DCMAKE_CUDA_COMPILER=" + nvcc, "-DCMAKE_INSTALL_RPATH=$ORIGIN;" + filepath.Join(toolkit, "lib64") + ";" + filepath.Join(toolkit, "lib")}
	if len(s.architectures) > 0 {
		options = append(options, "-DCMAKE_CUDA_ARCHITECTURES="+strings.Join(s.architectures, "-real;")+"-real")
	}
	return options, err
}
