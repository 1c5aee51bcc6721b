package shm

import (
	"cmp"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"neso/internal/infer"
	"neso/internal/shm/shmtest"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(tb testing.TB, err error, code infer.Code, text string) {
	tb.Helper()
	if err == nil || infer.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		tb.Errorf("got %v (code %d), want %q (code %d)", err, infer.CodeOf(err), text, code)
	}
}

// newRegistry checks at the end of the test that nothing is left mapped or counted.
func newRegistry(tb testing.TB) *Registry {
	g := new(Registry)
	tb.Cleanup(func() {
		must(tb, g.Unregister(System, ""))
		if g.mapped != 0 || g.mappedBytes != 0 {
			tb.Errorf("%d regions of %d bytes are left", g.mapped, g.mappedBytes)
		}
	})
	return g
}

func TestRegisterListAndUnregister(t *testing.T) {
	g, object := newRegistry(t), shmtest.New(t, "0123456789")
	must(t, g.RegisterSystem("b", object.Key, 3, 7))
	must(t, g.RegisterSystem("a", object.Key[1:], 0, 10))
	wantError(t, g.RegisterSystem("a", object.Key, 0, 1), infer.AlreadyExists, "region 'a'")

	must(t, cmp.Or(g.Unregister(CUDA, "a"), g.Unregister(CUDA, ""), g.Unregister(System, "unknown")))
	want := []Info{{Name: "a", Kind: System, Key: object.Key[1:], Size: 10}, {Name: "b", Kind: System, Key: object.Key, Offset: 3, Size: 7}}
	if got, err := g.Status(System, ""); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	_, err := g.Status(CUDA, "a")
	wantError(t, err, infer.NotFound, "registered as system shared memory")

	must(t, g.Unregister(System, "a"))
	_, err = g.Status(System, "a")
	wantError(t, err, infer.NotFound, "'a'")
	if must(t, g.Unregister(System, "")); object.Mapped() {
		t.Error("the object is still mapped")
	}
}

func TestARegionMustLieInItsObject(t *testing.T) {
	g, object := newRegistry(t), shmtest.New(t, "0123456789")
	for _, c := range [][2]uint64{{0, 11}, {10, 1}, {11, 1}, {0, 0}, {math.MaxUint64, 2}, {2, math.MaxUint64}, {1 << 63, 1 << 63}} {
		wantError(t, g.RegisterSystem("r", object.Key, c[0], c[1]), infer.InvalidArgument, "byte_size")
	}
}

func TestNamesThatCouldNotBeListedAreRefused(t *testing.T) {
	g, object := newRegistry(t), shmtest.New(t, "0")
	for _, name := range []string{"", "\xff", strings.Repeat("n", maxNameLength+1)} {
		wantError(t, g.RegisterSystem(name, object.Key, 0, 1), infer.InvalidArgument, "expected a name")
	}
}

func TestKeysAreConfined(t *testing.T) {
	g, object := newRegistry(t), shmtest.New(t, "0")
	outside := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(outside, []byte("0"), 0o600))
	for suffix, create := range map[string]func(string) error{
		"_symlink": func(path string) error { return os.Symlink(outside, path) },
		"_link":    func(path string) error { return os.Link(object.Name(), path) },
		"_pipe":    func(path string) error { return unix.Mkfifo(path, 0o600) },
		"_folder":  func(path string) error { return os.Symlink(filepath.Dir(outside), path) },
	} {
		must(t, create(object.Name()+suffix))
		t.Cleanup(func() { must(t, os.Remove(object.Name()+suffix)) })
	}
	for key, want := range map[string]string{
		"":                          "no slash",
		"//":                        "no slash",
		"/..":                       "no slash",
		"../.." + outside:           "no slash",
		object.Key + "_folder/file": "no slash",
		object.Key + "\x00":         "no slash",
		object.Key + "_missing":     "no such file",
		object.Key + "_symlink":     "too many levels",
		object.Key + "_link":        "is a link",
		object.Key + "_pipe":        "special file",

		"triton_python_backend_shm_region_neso_test":    "reserved",
		"/triton_python_backend_shm_region_neso_test":   "reserved",
		"///triton_python_backend_shm_region_neso_test": "reserved",
		"/./triton_python_backend_shm_region_neso_test": "no slash",
	} {
		wantError(t, g.RegisterSystem("r", key, 0, 1), infer.InvalidArgument, want)
	}
}

func FuzzPathOf(f *testing.F) {
	for _, key := range []string{"/a", "//..", "a/b", "/" + reservedPrefix} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		path, err := pathOf(key)
		if clean := filepath.Clean(path); err == nil && (filepath.Dir(clean) != "/dev/shm" || strings.HasPrefix(filepath.Base(clean), "triton_python_backend_shm_region_")) {
			t.Errorf("%q gives %q", key, path)
		}
	})
}

func TestRegionsAreBoundedInCount(t *testing.T) {
	g, object := newRegistry(t), shmtest.New(t, "0")
	for i := range maxRegions {
		must(t, g.RegisterSystem(strconv.Itoa(i), object.Key, 0, 1))
	}
	wantError(t, g.RegisterSystem("more", object.Key, 0, 1), infer.Unavailable, "16384 regions")
	must(t, g.Unregister(System, "7"))
	must(t, g.RegisterSystem("more", object.Key, 0, 1))
}

func TestSparseObjectsCannotFillTheAddressSpace(t *testing.T) {
	g, object := newRegistry(t), shmtest.New(t, "")
	must(t, object.Truncate(maxMappedBytes))
	must(t, g.RegisterSystem("small", object.Key, 0, 1))
	wantError(t, g.RegisterSystem("huge", object.Key, 0, maxMappedBytes), infer.Unavailable, "in all")
}

func TestACUDAHandleMustBeWhole(t *testing.T) {
	wantError(t, newRegistry(t).RegisterCUDA("r", make([]byte, 63), 0, 1), infer.InvalidArgument, "64 bytes")
}
