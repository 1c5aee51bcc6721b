// Package treelite reads forests through Treelite's C API, without cgo.
//
// Its parsers can crash on a malformed file, and it keeps errors and callbacks by thread.
// So it belongs in a child process, on one goroutine that is locked to its thread.
package treelite

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"neso/internal/lazy"
)

// versionPrefix is that of the releases whose fields the binding knows.
const versionPrefix = "TREELITE_VERSION_4."

type (
	handle uintptr
	loader func(content *byte, size uint64, settings string, model *handle) int32
)

// A Library is libtreelite, loaded. It stays so until the process ends.
type Library struct {
	lastError                     func() string
	onLog, onWarning              func(callback uintptr) int32
	loadJSON, loadUBJSON, loadOld loader
	loadLightGBM                  func(text, settings string, model *handle) int32
	deserialize                   func(content *byte, size uint64, model *handle) int32
	headerField                   func(model handle, name string, out *frame) int32
	treeField                     func(model handle, tree uint64, name string, out *frame) int32
	free                          func(model handle) int32

	logged []string
}

// Open loads the library at path.
func Open(path string) (*Library, error) {
	preloadOpenMP(filepath.Dir(path))
	shared, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, fmt.Errorf("cannot load Treelite: %w", err)
	}
	address, err := purego.Dlsym(shared, "TREELITE_VERSION")
	if err != nil {
		return nil, fmt.Errorf("%s is not Treelite", path)
	}
	if version := unix.BytePtrToString(**(***byte)(unsafe.Pointer(&address))); !strings.HasPrefix(version, versionPrefix) {
		return nil, fmt.Errorf("%s is %q, and only version 4 is known", path, version)
	}
	l := new(Library)
	for name, function := range map[string]any{
		"TreeliteGetLastError":                                 &l.lastError,
		"TreeliteRegisterLogCallback":                          &l.onLog,
		"TreeliteRegisterWarningCallback":                      &l.onWarning,
		"TreeliteLoadXGBoostModelFromJSONString":               &l.loadJSON,
		"TreeliteLoadXGBoostModelFromUBJSONString":             &l.loadUBJSON,
		"TreeliteLoadXGBoostModelLegacyBinaryFromMemoryBuffer": &l.loadOld,
		"TreeliteLoadLightGBMModelFromString":                  &l.loadLightGBM,
		"TreeliteDeserializeModelFromBytes":                    &l.deserialize,
		"TreeliteGetHeaderField":                               &l.headerField,
		"TreeliteGetTreeField":                                 &l.treeField,
		"TreeliteFreeModel":                                    &l.free,
	} {
		address, err := purego.Dlsym(shared, name)
		if err != nil {
			return nil, fmt.Errorf("%s is too old a Treelite, as it lacks %s", path, name)
		}
		purego.RegisterFunc(function, address)
	}
	log := purego.NewCallback(func(line *byte) { l.logged = append(l.logged, tidy(unix.BytePtrToString(line))) })
	return l, errors.Join(l.check(l.onLog(log)), l.check(l.onWarning(log)))
}

// preloadOpenMP loads the wheel's own copy, which the library would look for in the wheel's
// layout. If that fails, so does the library, with the better message.
func preloadOpenMP(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "libgomp-") {
			_, _ = purego.Dlopen(filepath.Join(dir, entry.Name()), purego.RTLD_NOW|purego.RTLD_LOCAL)
		}
	}
}

// A Format is a kind of model file.
type Format string

// The formats.
const (
	XGBoostJSON   Format = "XGBoost's JSON"
	XGBoostUBJSON Format = "XGBoost's UBJSON"
	XGBoostBinary Format = "XGBoost's old binary format"
	LightGBM      Format = "LightGBM's text"
	Checkpoint    Format = "a Treelite checkpoint"
)

// Load parses a file's content. skipUnknown is for the fields of XGBoost's JSON and UBJSON.
func (l *Library) Load(format Format, content []byte, skipUnknown bool) (*Model, error) {
	l.logged = nil
	m, settings := &Model{library: l}, fmt.Sprintf(`{"allow_unknown_field": %t}`, skipUnknown)
	// The text around a syntax error is read up to a NUL, and not to the given size.
	first, size := &append(content, 0)[0], uint64(len(content))
	var status int32
	switch format {
	case XGBoostJSON:
		status = l.loadJSON(first, size, settings, &m.handle)
	case XGBoostUBJSON:
		status = l.loadUBJSON(first, size, settings, &m.handle)
	case XGBoostBinary:
		status = l.loadOld(first, size, settings, &m.handle)
	case LightGBM:
		status = l.loadLightGBM(string(content), settings, &m.handle)
	case Checkpoint:
		status = l.deserialize(first, size, &m.handle)
	}
	if err := l.check(status); err != nil {
		return nil, err
	}
	m.Warnings = l.logged
	return m, m.readHeader()
}

// check prefers the last line logged, as the error after one says only that parsing stopped.
func (l *Library) check(status int32) error {
	switch {
	case status == 0:
		return nil
	case len(l.logged) > 0:
		return errors.New(l.logged[len(l.logged)-1])
	default:
		return errors.New(tidy(l.lastError()))
	}
}

var origin = lazy.Regexp(`^\[[\d:]+\] \S+:\d+: (Check failed: .*?: )?`)

// tidy drops the time, the place in Treelite's source and the excerpt of the file.
func tidy(message string) string {
	line, _, _ := strings.Cut(message, "\n")
	if rest := origin().ReplaceAllString(line, ""); rest != "" {
		return rest
	}
	return "its content is inconsistent"
}
