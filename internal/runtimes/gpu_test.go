package runtimes

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCompanionsAreUnpackedBesideTheLibraryAndChecked(t *testing.T) {
	if testing.Short() {
		t.Skip("runs pip")
	}
	s := sample(t)
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for name, content := range map[string]string{
		"nvidia/blas/lib/libblas.so.12": "kernels", "nvidia/blas/include/blas.h": "", "blas-2.0.dist-info/License.txt": "terms",
		"blas-2.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: blas\nVersion: 2.0\n", "blas-2.0.dist-info/WHEEL": "Wheel-Version: 1.0\n",
	} {
		file, err := w.Create(name)
		must(t, err)
		_, err = file.Write([]byte(content))
		must(t, err)
	}
	must(t, w.Close())
	must(t, os.WriteFile(filepath.Join(os.Getenv("PIP_FIND_LINKS"), "blas-2.0-py3-none-manylinux2014_x86_64.whl"), archive.Bytes(), 0o644))
	s.Companions = []Companion{{"blas", "2.0", toolWheel("x86_64", fmt.Sprintf("%x", sha256.Sum256(archive.Bytes())), int64(archive.Len()))}}

	must(t, s.install(t.Context(), newProgress(nil)))
	for name, kept := range map[string]bool{"libblas.so.12": true, "licenses/blas/License.txt": true, "blas.h": false} {
		if _, err := os.Stat(filepath.Join(s.dir, name)); (err == nil) != kept {
			t.Errorf("%s: %v", name, err)
		}
	}
	whole := s.installed()
	must(t, os.Truncate(filepath.Join(s.dir, "libblas.so.12"), 1))
	if !whole || s.installed() {
		t.Errorf("installed is %v when whole, and %v when a companion is cut short", whole, s.installed())
	}
}

func TestACUDABuildHasItsOwnSlotAndOptions(t *testing.T) {
	finder := &Finder{Dir: t.TempDir(), Catalog: Catalog{
		{Name: "sample", Source: &Source{}},
		{Name: "sample-gpu", Source: &Source{CUDA: true}},
	}}
	var slots []slot
	for _, name := range []string{"sample", finder.Catalog.ForGPUs("sample")} {
		r, err := finder.Catalog.lookup(name)
		must(t, err)
		s, err := finder.slotFor(r, true)
		must(t, err)
		slots = append(slots, s)
		if finder.Has(name) {
			t.Errorf("%s is installed in an empty folder", name)
		}
	}
	if slots[0].dir == slots[1].dir {
		t.Errorf("both are in %s", slots[0].dir)
	}

	s, toolkit := slots[1], t.TempDir()
	nvcc := filepath.Join(toolkit, "bin", "nvcc")
	t.Setenv("CUDACXX", nvcc)
	_, err := s.cudaOptions()
	wantError(t, err, "CUDA Toolkit", "--runtime-library sample-gpu=PATH")

	must(t, os.Mkdir(filepath.Dir(nvcc), 0o755))
	must(t, os.WriteFile(nvcc, nil, 0o755))
	s.architectures = []string{"80", "90"}
	options, err := s.cudaOptions()
	must(t, err)
	for _, want := range []string{"COMPILER=" + nvcc, "$ORIGIN;" + toolkit + "/lib64", "ARCHITECTURES=80-real;90-real"} {
		if !strings.Contains(strings.Join(options, " "), want) {
			t.Errorf("%v lacks %s", options, want)
		}
	}
}
