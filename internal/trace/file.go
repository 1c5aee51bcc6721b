package trace

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strconv"
	"sync"
)

const (
	// maxQueuedBytes bounds the traces that wait for a slow disk. Further ones are dropped.
	maxQueuedBytes = 128 << 20
	// stepBytes is about what a step takes in memory, without its tensors.
	stepBytes = 1 << 10
	// maxHeldBytes ends a numbered file early.
	maxHeldBytes = 64 << 20
	// Traces may hold what clients sent.
	fileMode = 0o640
)

// A fileJob is a sampler's trace, or only the news that it has no more.
type fileJob struct {
	sampler *sampler
	call    *Call
	// spent says that the sampler's count has run out, and last that its settings were replaced.
	spent, last bool
}

func (j *fileJob) size() int {
	if j.call == nil {
		return 0
	}
	return j.call.size + (1+len(j.call.steps))*stepBytes
}

// A fileWriter writes Triton's trace files, from a goroutine that runs while there is work.
type fileWriter struct {
	path string
	log  *slog.Logger

	mu       sync.Mutex
	queue    []fileJob
	queued   int           // bytes
	working  chan struct{} // closed when the goroutine ends; nil if there is none
	dropping bool
	closed   bool

	// The goroutine's own.
	held     map[*sampler]*heldTraces
	main     *os.File
	length   int64 // of main, without its closing bracket
	numbered int
	failing  bool
}

// heldTraces wait for their numbered file to be full.
type heldTraces struct {
	entries []byte
	count   int
}

func newFileWriter(path string, log *slog.Logger) *fileWriter {
	return &fileWriter{path: path, log: log, held: map[*sampler]*heldTraces{}}
}

func (w *fileWriter) add(job fileJob) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return
	}
	if w.queued > maxQueuedBytes {
		if !w.dropping {
			w.log.Warn("traces are being dropped, as they come faster than they are written; raise the rate", "file", w.path)
		}
		if w.dropping, job.call = true, nil; !job.spent && !job.last {
			return
		}
	}
	w.queue, w.queued = append(w.queue, job), w.queued+job.size()
	w.wake()
}

func (w *fileWriter) wake() {
	if w.working == nil {
		w.working = make(chan struct{})
		go w.work()
	}
}

func (w *fileWriter) work() {
	w.mu.Lock()
	for len(w.queue) > 0 {
		job := w.queue[0]
		w.queue[0], w.queue = fileJob{}, w.queue[1:]
		w.mu.Unlock()
		w.do(job)
		w.mu.Lock()
		w.queued -= job.size()
	}
	done, closed := w.working, w.closed
	w.working, w.dropping = nil, false
	w.mu.Unlock()
	if closed {
		w.finish()
	}
	close(done)
}

// do follows Triton: traces go to numbered files if there is a log frequency, or when a
// count runs out, and otherwise to the main file.
func (w *fileWriter) do(job fileJob) {
	settings := job.sampler.settings
	held := w.held[job.sampler]
	if held == nil {
		held = new(heldTraces)
		w.held[job.sampler] = held
	}
	if job.call != nil {
		held.entries, held.count = appendCall(held.entries, job.call), held.count+1
	}
	switch {
	case job.spent || held.count == settings.LogFrequency:
		w.write(job.sampler, true)
	case job.last || len(held.entries) > maxHeldBytes || settings.LogFrequency == 0 && settings.Count == Unlimited:
		w.write(job.sampler, settings.LogFrequency > 0)
	}
}

func (w *fileWriter) write(s *sampler, numbered bool) {
	entries := w.held[s].entries // each begins with a comma
	delete(w.held, s)
	switch {
	case len(entries) == 0:
	case numbered:
		entries[0] = '['
		w.report(os.WriteFile(w.path+"."+strconv.Itoa(w.numbered), append(entries, ']'), fileMode))
		w.numbered++
	default:
		w.report(w.appendToMain(entries))
	}
}

// appendToMain leaves the file whole JSON, so that it can be read at any time, or after a crash.
func (w *fileWriter) appendToMain(entries []byte) (err error) {
	if w.main == nil {
		if w.main, err = os.OpenFile(w.path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode); err != nil {
			return err
		}
	}
	if w.length == 0 {
		entries[0] = '['
	}
	if _, err = w.main.Write(entries); err == nil {
		w.length += int64(len(entries))
	} else { // a full disk must not leave half a trace
		_ = w.main.Truncate(w.length)
		_, _ = w.main.Seek(w.length, 0)
	}
	if w.length > 0 {
		_, _ = w.main.WriteAt([]byte{']'}, w.length) // a pipe gets its bracket at the end
	}
	return err
}

func (w *fileWriter) report(err error) {
	if err != nil && !w.failing {
		w.log.Warn("traces are being dropped, as their file cannot be written", "error", err)
	}
	w.failing = err != nil
}

func (w *fileWriter) finish() {
	for s := range w.held {
		w.write(s, s.settings.LogFrequency > 0)
	}
	if w.main != nil && w.length > 0 {
		_, err := w.main.WriteString("]")
		w.report(errors.Join(err, w.main.Close()))
	}
}

func (w *fileWriter) close(ctx context.Context) error {
	w.mu.Lock()
	if w.closed {
		w.mu.Unlock()
		return nil
	}
	w.closed = true
	w.wake()
	done := w.working
	w.mu.Unlock()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
