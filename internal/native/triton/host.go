// Package triton binds Neso's own libtritonserver.so, the host of backends that were built
// for Triton. It is for a worker: what it loads is never unloaded, and may crash.
package triton

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ebitengine/purego"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// A Server does for a backend what the host library cannot. Backends call it from any
// thread and at any time. It may keep no string or slice that a Question holds.
type Server interface {
	Logs(level slog.Level) bool
	Log(level slog.Level, file string, line int, message string)
	Ask(q Question) (Answer, error)
	// Submit starts a call to a model, made for parent unless that is nil. It copies r's inputs.
	Submit(r, parent *infer.Request) error
	// TraceContext may be empty even for a request that is traced.
	TraceContext(r *infer.Request) (text string, traced bool)
	Reports
	Metrics
	Cards
}

// A Question has the fields that bridge.h names for its topic.
type Question struct {
	Topic      Topic
	Model      string
	Version    int64
	Text       string
	Number     uint64
	Parameters infer.Parameters
}

// An Answer has one of its fields set, by the topic.
type Answer struct {
	Text string
	Yes  bool
}

// A Host is the open library. A process has one at most.
type Host struct {
	fn     functions
	server Server

	mu         sync.Mutex // never held during a call to the library, the server or a sink
	lastHandle uint64
	pending    map[uint64]*pending
	instances  map[uint64]*Instance
	calls      map[uint64]func() // cancels each that the backend has open
	allocated  map[uint64]*tensor.Block

	metrics metricHandles

	usesCards, warnedOfPinned atomic.Bool
}

// Open loads the library so that a backend which needs libtritonserver.so gets this one.
func Open(path string, server Server) (*Host, error) {
	file, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_GLOBAL)
	if err != nil {
		return nil, fmt.Errorf("cannot open the host library: %w", err)
	}
	h := &Host{
		server: server, pending: map[uint64]*pending{}, instances: map[uint64]*Instance{},
		calls: map[uint64]func(){}, allocated: map[uint64]*tensor.Block{},
		metrics: metricHandles{families: map[uint64]string{}, ofFamily: map[string]int{}, ofSeries: map[int]int{}},
	}
	for name, address := range h.fn.byName() {
		if *address, err = purego.Dlsym(file, name); err != nil {
			return nil, fmt.Errorf("%s is not the libtritonserver.so of this release of Neso: it lacks %s", path, name)
		}
	}
	callbacks := cServer{
		version: bridgeVersion,

		log: purego.NewCallback(h.log), deliver: purego.NewCallback(h.deliver), cancelled: purego.NewCallback(h.cancelled),
		allocate: purego.NewCallback(h.allocate), free: purego.NewCallback(h.free), copy: purego.NewCallback(h.copy),
		ask: purego.NewCallback(h.ask), metric: purego.NewCallback(h.metric),
		call: purego.NewCallback(h.call), cancelCall: purego.NewCallback(h.cancelCall),
		responded: purego.NewCallback(h.responded), holds: purego.NewCallback(h.holds), activity: purego.NewCallback(h.activity),
	}
	for number, level := range logLevels {
		if server.Logs(level) {
			callbacks.logLevels |= 1 << number
		}
	}
	if err := h.takeError(invoke(h.fn.start, uintptr(unsafe.Pointer(&callbacks)))); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return h, nil
}

//go:uintptrescapes
func invoke(function uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(function, args...)
	return result
}

// newHandle needs the lock.
func (h *Host) newHandle() uint64 {
	h.lastHandle++
	return h.lastHandle
}

// errorCodes and logLevels are in the order of tritonserver.h.
var (
	errorCodes = []infer.Code{
		infer.Unknown, infer.Internal, infer.NotFound, infer.InvalidArgument,
		infer.Unavailable, infer.Unsupported, infer.AlreadyExists, infer.Cancelled,
	}
	logLevels = []slog.Level{slog.LevelInfo, slog.LevelWarn, slog.LevelError, slog.LevelDebug}
)

func (e *cError) toGo() error {
	if e == nil {
		return nil
	}
	code := infer.Unknown
	if e.code < uint64(len(errorCodes)) {
		code = errorCodes[e.code]
	}
	return infer.Errorf(code, "%s", e.message)
}

func errorOf(err error) cError {
	code := infer.CodeOf(err)
	switch code {
	case infer.DeadlineExceeded:
		code = infer.Unavailable
	case infer.Forbidden:
		code = infer.Unsupported
	default:
	}
	return cError{uint64(slices.Index(errorCodes, code)), err.Error()}
}

// takeError converts and frees an error that the library has returned.
func (h *Host) takeError(address uintptr) error {
	if address == 0 {
		return nil
	}
	defer invoke(h.fn.errorDelete, address)
	return (*cError)(unsafe.Pointer(address)).toGo()
}

// giveError makes what a callback returns.
func (h *Host) giveError(err error) uintptr {
	if err == nil {
		return 0
	}
	e := errorOf(err)
	return invoke(h.fn.errorNew, uintptr(e.code), uintptr(unsafe.Pointer(unsafe.StringData(e.message))), uintptr(len(e.message)))
}

func (h *Host) log(level uint64, file *string, line uint64, message *string) {
	h.server.Log(logLevels[min(level, uint64(len(logLevels)-1))], strings.Clone(*file), int(line), strings.Clone(*message))
}

func (h *Host) ask(q *cQuestion) uintptr {
	answer, err := h.server.Ask(Question{
		Topic: q.what, Model: q.model, Version: q.version, Text: q.text, Number: q.number, Parameters: parametersFrom(q.parameters),
	})
	if q.number = flag(answer.Yes); answer.Text != "" {
		invoke(h.fn.answer, uintptr(unsafe.Pointer(q)), uintptr(unsafe.Pointer(unsafe.StringData(answer.Text))), uintptr(len(answer.Text)))
	}
	return h.giveError(err)
}

func flag(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}
