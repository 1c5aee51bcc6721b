package ort

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"unsafe"

	"neso/internal/native/libc"
)

// Optimization says how far the graph is rewritten when a session opens.
type Optimization int

// The levels of optimization. The zero value is the highest.
const (
	OptimizeAll Optimization = iota
	OptimizeExtended
	OptimizeBasic
	OptimizeNothing
)

var optimizationLevels = [...]uintptr{ORT_ENABLE_ALL, ORT_ENABLE_EXTENDED, ORT_ENABLE_BASIC, ORT_DISABLE_ALL}

// A Source is a model to open.
type Source struct {
	// Path is read unless Bytes is set.
	Path  string
	Bytes []byte
	// ExternalData holds the files that the graph refers to, by the names that it
	// uses. They are copied, so they need only outlive the call. Without them the
	// library maps the files beside Path for as long as the session lives.
	ExternalData map[string][]byte
}

// SessionOptions are the settings of a session. The zero value is the library's
// defaults, on the shared thread pool.
type SessionOptions struct {
	// Name labels the library's messages.
	Name         string
	Optimization Optimization
	// IntraOpThreads, if positive, gives the session its own pool of that size,
	// counting the calling thread. InterOpThreads above one then runs independent
	// branches of the graph in parallel.
	IntraOpThreads, InterOpThreads int
	NoArena, NoMemoryPattern       bool
	// Config holds the library's "session.*" keys.
	Config            map[string]string
	CustomOpLibraries []string
	// SaveAs, if set, is where the optimized model is written.
	SaveAs string
	// Card, if set, puts the session on one. It needs an Env from OpenForGPUs.
	Card *CardOptions
}

// A Session is an open model. Any number of Runners may use it at once.
type Session struct {
	env    *Env
	handle handle
	card   *card // nil on the CPU
}

// NewSession opens a model. The end of ctx stops it at the next step.
func (e *Env) NewSession(ctx context.Context, source Source, opts SessionOptions) (*Session, error) {
	a := e.api
	var options handle
	if err := a.call(createSessionOptions, uintptr(unsafe.Pointer(&options))); err != nil {
		return nil, err
	}
	defer a.invoke(releaseSessionOptions, options)
	if err := errors.Join(a.apply(options, opts), a.addExternalData(options, source.ExternalData)); err != nil {
		return nil, err
	}

	s := &Session{env: e}
	var err error
	if opts.Card != nil {
		if s.card, err = e.useCard(options, opts.Card); err != nil {
			return nil, err
		}
	}

	// Setting the flag cannot fail.
	finish := onCancel(ctx, func() { _ = a.call(sessionOptionsSetLoadCancellationFlag, options, 1) })
	if source.Bytes != nil {
		err = a.call(createSessionFromArray, e.handle, uintptr(unsafe.Pointer(unsafe.SliceData(source.Bytes))),
			uintptr(len(source.Bytes)), options, uintptr(unsafe.Pointer(&s.handle)))
	} else {
		err = a.call(createSession, e.handle, uintptr(unsafe.Pointer(libc.CString(source.Path))),
			options, uintptr(unsafe.Pointer(&s.handle)))
	}
	runtime.KeepAlive(source.ExternalData)
	if cancelled := finish(); cancelled && err != nil {
		err = ctx.Err()
	}
	if err != nil {
		s.card.close()
		return nil, err
	}
	s.beginArena()
	return s, nil
}

// beginArena keeps the arena's first region small, as Shrink never frees that one.
func (s *Session) beginArena() {
	a := s.env.api
	var allocator handle
	if a.call(createAllocator, s.handle, s.env.cpuMemory, uintptr(unsafe.Pointer(&allocator))) != nil {
		return
	}
	defer a.invoke(releaseAllocator, allocator)
	var address uintptr
	if a.call(allocatorAlloc, allocator, 1, uintptr(unsafe.Pointer(&address))) == nil {
		_ = a.call(allocatorFree, allocator, address) // cannot fail
	}
}

// Close frees the session, once its runners are idle. Their outputs stay valid.
func (s *Session) Close() {
	s.env.api.invoke(releaseSession, s.handle)
	s.card.close()
}

// ArenaStats are in bytes, and cover packed weights and the working memory of runs.
type ArenaStats struct {
	// Held is what the arena has taken from the heap, touched or not.
	Held int64
	// Used is what it has lent out now, and Peak the most that it ever has.
	Used, Peak int64
}

// Arena returns zeros for a session without one. It does not wait for a run.
func (s *Session) Arena() ArenaStats {
	a := s.env.api
	var allocator, stats handle
	if a.call(createAllocator, s.handle, s.env.cpuMemory, uintptr(unsafe.Pointer(&allocator))) != nil {
		return ArenaStats{}
	}
	defer a.invoke(releaseAllocator, allocator)
	if a.call(allocatorGetStats, allocator, uintptr(unsafe.Pointer(&stats))) != nil {
		return ArenaStats{}
	}
	defer a.invoke(releaseKeyValuePairs, stats)
	stat := func(key string) int64 {
		n, _ := strconv.ParseInt(libc.GoString(a.invoke(getKeyValue, stats, uintptr(unsafe.Pointer(libc.CString(key))))), 10, 64)
		return n
	}
	return ArenaStats{Held: stat("TotalAllocated"), Used: stat("InUse"), Peak: stat("MaxInUse")}
}

func (a *api) apply(options handle, opts SessionOptions) error {
	errs := []error{
		a.call(setSessionLogId, options, uintptr(unsafe.Pointer(libc.CString(opts.Name)))),
		a.call(setSessionGraphOptimizationLevel, options, optimizationLevels[opts.Optimization]),
	}
	if opts.IntraOpThreads == 0 {
		errs = append(errs, a.call(disablePerSessionThreads, options))
	} else {
		errs = append(errs, a.call(setIntraOpNumThreads, options, uintptr(opts.IntraOpThreads)))
	}
	if opts.InterOpThreads > 1 {
		errs = append(errs,
			a.call(setSessionExecutionMode, options, ORT_PARALLEL),
			a.call(setInterOpNumThreads, options, uintptr(opts.InterOpThreads)))
	}
	if opts.NoArena {
		errs = append(errs, a.call(disableCpuMemArena, options))
	}
	if opts.NoMemoryPattern {
		errs = append(errs, a.call(disableMemPattern, options))
	}
	if opts.SaveAs != "" {
		errs = append(errs, a.call(setOptimizedModelFilePath, options, uintptr(unsafe.Pointer(libc.CString(opts.SaveAs)))))
	}
	for key, value := range opts.Config {
		errs = append(errs, a.call(addSessionConfigEntry, options,
			uintptr(unsafe.Pointer(libc.CString(key))), uintptr(unsafe.Pointer(libc.CString(value)))))
	}
	for _, library := range opts.CustomOpLibraries {
		errs = append(errs, a.call(registerCustomOpsLibrary_V2, options, uintptr(unsafe.Pointer(libc.CString(library)))))
	}
	return errors.Join(errs...)
}

func (a *api) addExternalData(options handle, files map[string][]byte) error {
	if len(files) == 0 {
		return nil
	}
	var names, contents []*byte
	var sizes []uintptr
	for name, content := range files {
		names = append(names, libc.CString(name))
		contents = append(contents, unsafe.SliceData(content))
		sizes = append(sizes, uintptr(len(content)))
	}
	return a.call(addExternalInitializersFromFilesInMemory, options, uintptr(unsafe.Pointer(&names[0])),
		uintptr(unsafe.Pointer(&contents[0])), uintptr(unsafe.Pointer(&sizes[0])), uintptr(len(names)))
}

// onCancel runs interrupt if ctx ends before finish is called. finish reports
// whether it ran, and waits for it, so that its handles may then be freed.
func onCancel(ctx context.Context, interrupt func()) (finish func() bool) {
	done := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		interrupt()
		close(done)
	})
	return func() bool {
		if stop() {
			return false
		}
		<-done
		return true
	}
}
