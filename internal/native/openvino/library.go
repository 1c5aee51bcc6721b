package openvino

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// A Library is an open libopenvino_c. It stays open as long as the process.
type Library struct {
	// Build is the version and its commit, such as "2026.5.1-23908-ab249a03430-releases/2026/5.1".
	Build     string
	addresses map[function]uintptr
	repeating sync.Mutex   // held while a failed call is repeated for its message
	requests  atomic.Int64 // that are open
}

// Open loads the library, which finds its plugins and frontends beside itself.
func Open(path string) (*Library, error) {
	file, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, fmt.Errorf("cannot open OpenVINO: %w", err)
	}
	l := &Library{addresses: map[function]uintptr{}}
	var missing function
	for _, f := range functions {
		if l.addresses[f], err = purego.Dlsym(file, string(f)); err != nil {
			missing = f
		}
	}
	if l.addresses[getVersion] == 0 || l.addresses[freeVersion] == 0 {
		return nil, fmt.Errorf("%s is not OpenVINO's C library, libopenvino_c.so", path)
	}
	var v version
	l.invoke(getVersion, uintptr(unsafe.Pointer(&v)))
	l.Build = unix.BytePtrToString(v.buildNumber)
	l.invoke(freeVersion, uintptr(unsafe.Pointer(&v)))
	if !strings.HasPrefix(l.Build, knownVersion+".") {
		return nil, fmt.Errorf("%s is OpenVINO %s, and Neso knows only %s", path, l.Version(), knownVersion)
	}
	if missing != "" {
		return nil, fmt.Errorf("%s lacks the function %s", path, missing)
	}
	return l, nil
}

// Version is the release alone, such as "2026.5.1".
func (l *Library) Version() string {
	release, _, _ := strings.Cut(l.Build, "-")
	return release
}

//go:uintptrescapes
func (l *Library) invoke(f function, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(l.addresses[f], args...)
	return result
}

// call is invoke for a function that returns a status. The library keeps one message
// for the whole process, so of two failures at the same instant one may get the other's.
//
//go:uintptrescapes
func (l *Library) call(f function, args ...uintptr) error {
	switch status := int32(l.invoke(f, args...)); status {
	case 0:
		return nil
	case invalidParameter: // the one status that comes with no message
		return fmt.Errorf("%s %w", f, errArguments)
	default:
		if message := tidy(l.takeText(l.invoke(getLastError))); message != "" {
			return errors.New(message)
		}
		return fmt.Errorf("%s failed with status %d", f, status)
	}
}

// callRepeatable is call for a function that fails again in the same way, and at once. Requests
// fail side by side, but while one holds the lock each other can leave only one message
// before it waits too. So a message that comes as many times as there are requests is its own.
//
//go:uintptrescapes
func (l *Library) callRepeatable(f function, args ...uintptr) error {
	err := l.call(f, args...)
	if err == nil {
		return nil
	}
	l.repeating.Lock()
	defer l.repeating.Unlock()
	requests, times := l.requests.Load(), map[string]int64{}
	for range 2 * requests {
		again := l.call(f, args...)
		if again == nil {
			break
		}
		if times[again.Error()]++; times[again.Error()] == requests {
			return again
		}
	}
	return err
}

// invalidParameter is INVALID_C_PARAM.
const invalidParameter = -14

var errArguments = errors.New("refused its arguments")

// takeText copies and frees a string that the library has allocated.
func (l *Library) takeText(address uintptr) string {
	defer l.invoke(freeText, address)
	return unix.BytePtrToString((*byte)(unsafe.Pointer(address)))
}

// noise matches the places in OpenVINO's source that an exception has passed.
var noise = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:Exception from|Check '.*' failed at) \S+:\d+:?`)
})

// tidy makes one readable line of a message.
func tidy(message string) string {
	return strings.TrimRight(strings.Join(strings.Fields(noise().ReplaceAllString(message, "")), " "), ".!")
}
