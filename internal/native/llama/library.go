// Package llama calls llama.cpp's C API, without cgo.
//
// A C++ exception or a failed assertion in the library ends the process. Each method
// says what its caller must have checked, and models belong in a worker.
package llama

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"neso/internal/native/libc"
)

// versionPrefix is that of the headers which the tests check the binding against.
const versionPrefix = "1.0."

// A Library is libllama, loaded. It stays so until the process ends.
type Library struct {
	api
	features []string
}

var (
	opening   sync.Mutex // guards libraries, and llama.cpp's global setup
	libraries = map[uintptr]*Library{}
)

// Open loads the library at path, and refuses one whose struct layouts it does not know.
func Open(path string) (*Library, error) {
	opening.Lock()
	defer opening.Unlock()
	shared, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, fmt.Errorf("cannot load llama.cpp: %w", err)
	}
	if libraries[shared] == nil {
		l := new(Library)
		if err := l.start(shared, path); err != nil {
			return nil, fmt.Errorf("cannot use %s: %w; use the build that 'neso runtime install llamacpp' makes", path, err)
		}
		libraries[shared] = l
	}
	return libraries[shared], nil
}

func (l *Library) start(shared uintptr, path string) error {
	if _, err := purego.Dlsym(shared, "llama_backend_init"); err != nil {
		return errors.New("it is not llama.cpp")
	}
	table := reflect.ValueOf(&l.api).Elem()
	for field, value := range table.Fields() {
		address, err := purego.Dlsym(shared, field.Tag.Get("c"))
		if err != nil {
			return fmt.Errorf("it lacks %s, and Neso needs llama.cpp %sx", field.Tag.Get("c"), versionPrefix)
		}
		if target := value.Addr().UnsafePointer(); field.Type.Kind() == reflect.Func {
			purego.RegisterFunc(reflect.NewAt(field.Type, target).Interface(), address)
		} else {
			*(*function)(target) = function(address)
		}
	}
	if !strings.HasPrefix(l.Version(), versionPrefix) {
		return fmt.Errorf("it is version %s, and Neso needs %sx", l.Version(), versionPrefix)
	}
	if err := l.checkLayouts(); err != nil {
		return err
	}
	l.logSet.call(logCallback(), 0)

	// A portable build has a CPU backend for each kind of processor beside it. Left to
	// itself, the library would also look for them in the working directory.
	if l.backendCount.call() == 0 {
		if target, err := filepath.EvalSymlinks(path); err == nil {
			path = target
		}
		l.loadBackends.call(uintptr(unsafe.Pointer(libc.CString(filepath.Dir(path)))))
	}
	cpu := l.backendNamed.call(uintptr(unsafe.Pointer(libc.CString("CPU"))))
	if cpu == 0 {
		return errors.New("it has no CPU backend that this processor can run")
	}
	l.features = l.readFeatures(cpu)
	l.backendInit.call()
	return nil
}

// Version is llama.cpp's own.
func (l *Library) Version() string { return libc.GoString(l.version.call()) }

// Environment is the variables, as NAME=value, to start a process with if it will run
// models. It leaves out those that this process has, so that the operator's win.
func Environment() []string {
	// Huge pages for what malloc maps: the KV cache is cleared sooner, and repacked weights
	// are read with fewer TLB misses.
	wanted := []string{"GLIBC_TUNABLES=glibc.malloc.hugetlb=1"}
	// On a failed assertion ggml would run any debugger that it finds, whose output buries the reason.
	wanted = append(wanted, "GGML_NO_BACKTRACE=1")
	// OpenMP's threads should spin across a barrier or the sampling of a token, about a
	// millisecond, and then sleep. A turn of the loop is far shorter on ARM.
	if os.Getenv("OMP_WAIT_POLICY") == "" {
		spins := "GOMP_SPINCOUNT=300000"
		if runtime.GOARCH == "amd64" {
			spins = "GOMP_SPINCOUNT=30000"
		}
		wanted = append(wanted, spins, "KMP_BLOCKTIME=1")
	}
	var unset []string
	for _, variable := range wanted {
		if name, _, _ := strings.Cut(variable, "="); os.Getenv(name) == "" {
			unset = append(unset, variable)
		}
	}
	return unset
}
