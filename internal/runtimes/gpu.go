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
func ForGPUs(name string) string {
	if CheckName(name+gpuSuffix) == nil {
		return name + gpuSuffix
	}
	return name
}

// A companion is a wheel of shared libraries that a release's own library needs.
type companion struct {
	project, version string
	wheel
}

func nvidia(name, version, platform, sha256 string, size int64) companion {
	return companion{"nvidia-" + name + "-cu12", version, wheel{python: "3.11", abi: "none", platform: platform + "_x86_64", sha256: sha256, size: size}}
}

var onnxRuntimeGPU = release{
	name:    ONNXRuntime + gpuSuffix,
	version: "1.24.4",
	library: "onnxruntime/capi/libonnxruntime.so.1.24.4",
	extras: []string{
		"onnxruntime/capi/libonnxruntime_providers_shared.so",
		"onnxruntime/capi/libonnxruntime_providers_cuda.so",
		"onnxruntime/capi/libonnxruntime_providers_tensorrt.so",
		"onnxruntime/LICENSE",
		"onnxruntime/ThirdPartyNotices.txt",
	},
	wheels: map[string]wheel{"linux/amd64": {
		python: "3.11", abi: "cp311", platform: "manylinux_2_28_x86_64",
		sha256: "c2a698659271c28220b3f56fe9b63f70eae3b3c36afa544201bf750b929a36dc", size: 252761835,
	}},
	// CUDA 12.8, which that wheel was built with. cuDNN and cuFFT open the last two as they run.
	companions: []companion{
		nvidia("cuda-runtime", "12.8.90", "manylinux2014", "adade8dcbd0edf427b7204d480d6066d33902cab2a4707dcfc48a2d0fd44ab90", 954765),
		nvidia("cublas", "12.8.4.1", "manylinux_2_27", "8ac4e771d5a348c551b2a426eda6193c19aa630236b418086020df5ba9667142", 594346921),
		nvidia("cudnn", "9.10.2.21", "manylinux_2_27", "949452be657fa16687d0930933f032835951ef0892b37d2d53824d1a84dc97a8", 706758467),
		nvidia("cufft", "11.3.3.83", "manylinux2014", "4d2dd21ec0b88cf61b62e6b43564355e5222e4a3fb394cac0db101f2dd0d4f74", 193118695),
		nvidia("curand", "10.3.9.90", "manylinux_2_27", "b32331d4f4df5d6eefa0554c565b626c7216f87a06a4f56fab27c3b68a830ec9", 63619976),
		nvidia("cuda-nvrtc", "12.8.93", "manylinux2010", "a7756528852ef889772a84c6cd89d41dfa74667e24cca16bb31f8f061e3e9994", 88040029),
		nvidia("nvjitlink", "12.8.93", "manylinux2010", "81ff63371a7ebd6e6451970684f916be2eab07321b73c9d244dc2b4da7f73b88", 39254836),
	},
}

func init() {
	llama, _ := lookup(LlamaCPP) // it is in the catalog
	withCUDA := *llama.source
	// With NCCL, the build would depend on whether the machine happens to have it.
	withCUDA.cuda, withCUDA.options = true, append(slices.Clip(withCUDA.options), "-DGGML_CUDA=ON", "-DGGML_CUDA_NCCL=OFF")
	llama.name, llama.source = LlamaCPP+gpuSuffix, &withCUDA
	catalog = append(catalog, onnxRuntimeGPU, llama)
}

// Has reports whether Library would succeed without an install. It does not start
// NVIDIA's driver unless some build of the runtime is there.
func (f *Finder) Has(name string) bool {
	if _, own := f.Libraries[name]; own {
		return true
	}
	r, unknown := lookup(name)
	root, err := f.root()
	if unknown != nil || err != nil {
		return false
	}
	entries, _ := os.ReadDir(filepath.Join(root, layout)) // no folder, no runtimes
	if !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.IsDir() && strings.HasPrefix(e.Name(), r.name+"-"+r.version) }) {
		return false
	}
	s, err := f.slot(r)
	return err == nil && s.installed()
}

func (s slot) downloadSize() int64 {
	size := s.wheel.size
	for _, c := range s.companions {
		size += c.size
	}
	return size
}

// addCompanions puts their libraries beside those in dir, and records the sizes of all.
func (s slot) addCompanions(ctx context.Context, staging, dir string, p progress) error {
	for _, c := range s.companions {
		p.say("Fetching %s %s (%.0f MB)", c.project, c.version, float64(c.size)/1e6)
		archive, err := s.download(ctx, staging, c.pin(c.project, c.version), p)
		if err != nil {
			return err
		}
		if err := c.unpack(archive, dir); err != nil {
			return fmt.Errorf("unpacking %s: %w", c.project, err)
		}
		_ = os.Remove(archive) // only to need less room; the staging folder goes anyway
	}
	libraries, _ := fs.Glob(os.DirFS(dir), "*.so*")
	return writeManifest(dir, libraries)
}

func (c companion) unpack(archive, dir string) error {
	contents, err := zip.OpenReader(archive)
	if err != nil {
		return err
	}
	defer contents.Close()
	for _, member := range contents.File {
		switch name := strings.ToLower(path.Base(member.Name)); {
		case member.FileInfo().IsDir():
		case strings.HasPrefix(name, "license"):
			err = keep(contents, member.Name, filepath.Join(dir, "licenses", c.project))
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
	if !s.source.cuda {
		return nil, nil
	}
	candidates := []string{"nvcc", "/usr/local/cuda/bin/nvcc"}
	if named := os.Getenv("CUDACXX"); named != "" {
		candidates = []string{named}
	}
	i := slices.IndexFunc(candidates, onPath)
	if i < 0 {
		return nil, fmt.Errorf("it is compiled here, and there is no %s; install NVIDIA's CUDA Toolkit, name its nvcc in CUDACXX, %s",
			strings.Join(candidates, " or "), orNameLibrary(s.name))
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
