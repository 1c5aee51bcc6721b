package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/infer"
)

const (
	firstPause, longestPause = 100 * time.Millisecond, 10 * time.Second
	// closeGrace is how long a worker gets to finalize its model.
	closeGrace = 30 * time.Second
)

// Options say how to run a worker.
type Options struct {
	// Spec gives the model's name, log, hang timeout and way to other models.
	Spec   backend.Spec
	Launch Launcher
	// Setup brings each new process to where it can execute.
	Setup func(ctx context.Context, l *Link) error
	// Methods are the calls that the process may make.
	Methods Methods
}

// A Worker is a process that is replaced when it dies or hangs.
type Worker struct {
	opts        Options
	hangTimeout time.Duration
	life        context.Context // ends at Close
	endLife     context.CancelFunc
	supervised  chan struct{} // closed when the supervisor has returned
	losses      atomic.Uint64
	// patience is what a batch gets once nobody wants it. Only the supervisor uses it.
	patience   time.Duration
	memory     atomic.Pointer[backend.Memory]
	expendable atomic.Bool

	mu      sync.Mutex
	latest  *run          // the last that was current
	current *run          // nil while there is none
	failure error         // why the last restart failed, if it did
	changed chan struct{} // closed, and replaced, with each change to the last two
}

// A run is the life of one process.
type run struct {
	*Link
	process *process
	// verdict, if set, is why the server ended the process.
	verdict atomic.Pointer[error]
	calls   callQueue
}

// Start returns a worker whose Setup has succeeded once.
func Start(ctx context.Context, opts Options) (*Worker, error) {
	w := &Worker{
		opts: opts, hangTimeout: config.OwnSettings(opts.Spec.Config).HangTimeout,
		patience: abandonedGrace, supervised: make(chan struct{}), changed: make(chan struct{}),
	}
	began := time.Now()
	r, err := w.start(ctx)
	if err != nil {
		return nil, err
	}
	w.replace(nil, r, nil)
	w.life, w.endLife = context.WithCancel(context.Background())
	go w.supervise(r, time.Since(began))
	return w, nil
}

func (w *Worker) start(ctx context.Context) (*run, error) {
	p, err := startProcess(ctx, w.opts.Launch, w.opts.Spec.Log)
	if err != nil {
		return nil, fmt.Errorf("cannot start a worker: %w", err)
	}
	r := &run{process: p}
	r.Link = newLink(p.socket, func(d *delivery) { r.calls.submit(d, &w.opts.Spec) }, w.opts.Methods)
	go func() {
		<-p.exited
		r.socket.stopReading() // its children may hold the socket open
	}()
	go func() { r.end(w.inquest(r, r.read())) }()

	if err := w.opts.Setup(ctx, r.Link); err != nil {
		r.stop(errClosed)
		if death, ok := errors.AsType[*deathError](err); ok {
			if err = death.cause; death.output != "" {
				err = fmt.Errorf("%w. Its last output:\n%s", err, death.output)
			}
		}
		return nil, err
	}
	w.measure(r)
	return r, nil
}

var errClosed = infer.Errorf(infer.Unavailable, "the model's worker has been closed")

// stop kills the process, and returns when all that it had has failed with why.
func (r *run) stop(why error) {
	r.verdict.CompareAndSwap(nil, &why)
	r.socket.stopReading()
	<-r.life.Done()
}

type deathError struct {
	model  string
	cause  error
	output string
}

func (e *deathError) Error() string {
	return fmt.Sprintf("model %s: %v; it is being restarted, and the server's log has its last output", infer.Quote(e.model), e.cause)
}

func (e *deathError) Is(target error) bool {
	return target == backend.ErrInterrupted && errors.Is(e.cause, target)
}

// CauseOfDeath returns nil unless a call failed because its process ended.
func CauseOfDeath(err error) error {
	if death, ok := errors.AsType[*deathError](err); ok {
		return death.cause
	}
	return nil
}

// inquest makes sure that a process whose link has ended is dead, and says why.
func (w *Worker) inquest(r *run, readErr error) error {
	// First, so that no batch goes to it meanwhile, and whoever hears of its death finds it not ready.
	w.replace(r, nil, nil)
	var cause error
	switch verdict := r.verdict.Load(); {
	case verdict != nil:
		cause = *verdict
	case errors.Is(readErr, errMalformed):
		cause = fmt.Errorf("its worker was killed, as %w", readErr)
	default:
		select {
		case <-r.process.exited:
			cause = fmt.Errorf("its worker process ended (%w)", cmp.Or(r.process.status, errors.New("exit status 0")))
		case <-time.After(time.Second):
			cause = errors.New("its worker was killed, as it closed its connection")
		}
	}
	r.process.kill()
	if errors.Is(cause, errClosed) {
		return cause
	}
	death := &deathError{w.opts.Spec.Name, cause, r.process.lastOutput()}
	if w.expendable.Load() {
		w.opts.Spec.Log.Info("a parked worker ended", "pid", r.process.pid, "cause", cause)
	} else {
		w.opts.Spec.Log.Error("a worker died", "pid", r.process.pid, "cause", cause, "output", death.output)
	}
	return death
}

// replace makes next the current run, if old is.
func (w *Worker) replace(old, next *run, failure error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current == old {
		if old != nil {
			w.losses.Add(1)
		}
		w.latest, w.current, w.failure = cmp.Or(next, w.latest), next, failure
		close(w.changed)
		w.changed = make(chan struct{})
	}
}

// supervise watches one run after another, until Close.
func (w *Worker) supervise(r *run, firstStart time.Duration) {
	defer close(w.supervised)
	var pause time.Duration
	for w.watch(r) {
		w.replace(r, nil, nil) // in case it died before it was made current
		if w.expendable.Load() {
			return
		}
		if r.hasAnswered() || r.now() > longestPause {
			pause = 0
		}
		interruptions := 0
		for r = nil; r == nil; pause = min(max(2*pause, firstPause), longestPause) {
			select {
			case <-time.After(pause):
			case <-w.life.Done():
				return
			}
			var err error
			if r, err = w.restart(firstStart); err == nil {
				w.opts.Spec.Log.Info("a worker was restarted", "pid", r.process.pid)
			} else if errors.Is(err, backend.ErrInterrupted) && interruptions < backend.InterruptedRetries {
				interruptions++
				w.opts.Spec.Log.Warn("a worker's restart was interrupted; trying again", "error", err)
				continue // and requests wait on
			} else if w.life.Err() == nil {
				w.opts.Spec.Log.Error("a worker failed to restart", "error", err)
			}
			w.replace(nil, r, err)
		}
	}

	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	if err := r.Call(ctx, "close", nil, nil); err != nil {
		w.opts.Spec.Log.Warn("a worker did not close cleanly", "error", err)
	}
	r.stop(errClosed)
}

// restart gives up on a start that hangs, which no load call is there to do.
func (w *Worker) restart(firstStart time.Duration) (*run, error) {
	if w.hangTimeout == 0 {
		return w.start(w.life)
	}
	limit := max(w.hangTimeout, abandonedGrace, abandonedFactor*firstStart)
	ctx, cancel := context.WithTimeout(w.life, limit)
	defer cancel()
	r, err := w.start(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("it had not started after %v", limit.Round(time.Second))
	}
	return r, err
}

// await returns the live run, waiting out a restart unless the last one failed.
func (w *Worker) await(ctx context.Context) (*run, error) {
	for {
		w.mu.Lock()
		r, failure, changed := w.current, w.failure, w.changed
		w.mu.Unlock()
		switch {
		case r != nil && r.life.Err() == nil:
			return r, nil
		case failure != nil:
			return nil, infer.Errorf(infer.Unavailable, "model %s is down, as its worker fails to restart: %w", infer.Quote(w.opts.Spec.Name), failure)
		}
		select {
		case <-changed:
		case <-w.life.Done():
			return nil, errClosed
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Await waits out a restart, as Execute does. It is not for a worker that is expendable.
func (w *Worker) Await(ctx context.Context) error {
	_, err := w.await(ctx)
	return err
}

// Execute is backend.Instance's, for one of the instances in the process.
func (w *Worker) Execute(instance int, b *infer.Batch) {
	for {
		r, err := w.await(context.Background())
		if err != nil {
			b.Fail(err)
			return
		}
		if r.execute(instance, b.Requests) {
			return
		}
		<-r.life.Done()
	}
}

// Call runs a method in the process. It does not wait for a restart, but says how the last process ended.
func (w *Worker) Call(ctx context.Context, method string, args, result any) error {
	w.mu.Lock()
	r := w.latest
	w.mu.Unlock()
	return r.Call(ctx, method, args, result)
}

// Alive reports whether a process is ready to execute.
func (w *Worker) Alive() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.current != nil && w.current.life.Err() == nil
}

// Pid is that of the present process, or 0.
func (w *Worker) Pid() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current == nil {
		return 0
	}
	return w.current.process.pid
}

// Losses counts the processes that have died.
func (w *Worker) Losses() uint64 { return w.losses.Load() }

// Memory returns what the process held when it was last measured.
func (w *Worker) Memory() backend.Memory { return *w.memory.Load() }

// Measure brings Memory up to date, which otherwise takes some seconds.
func (w *Worker) Measure() {
	w.mu.Lock()
	r := w.current
	w.mu.Unlock()
	if r != nil {
		w.measure(r)
	}
}

// Kill is Close with no time to finalize.
func (w *Worker) Kill() {
	w.expendable.Store(true)
	w.mu.Lock()
	r := w.current
	w.mu.Unlock()
	if r != nil {
		r.stop(errClosed)
	}
	w.Close()
}

// Close lets the process finalize, and returns when it and its children are gone.
func (w *Worker) Close() {
	w.endLife()
	<-w.supervised
}
