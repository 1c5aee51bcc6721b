package chat

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"neso/internal/infer"
)

const (
	// A template takes under a millisecond, so one process serves. Another starts only for
	// a job that has waited for patience, as it does behind a template that hangs.
	maxProcesses = 4
	patience     = 100 * time.Millisecond
	// jobsPerTemplate leaves processes for other models while one's template hangs.
	jobsPerTemplate = 2
	renderTimeout   = 5 * time.Second
)

var errClosed = infer.Errorf(infer.Unavailable, "the server is shutting down")

// A Renderer runs templates in child processes: a template is a model's code, and Go cannot
// recover from a full stack or heap. It is safe for concurrent use.
type Renderer struct {
	log     *slog.Logger
	timeout time.Duration
	// Each of the maxProcesses places is in idle, in vacant, or held by a job.
	idle   chan *process
	vacant chan struct{}
	closed chan struct{}
	close  sync.Once

	mu    sync.Mutex
	gates map[string]*gate // by template, while it has jobs
}

type gate struct {
	running chan struct{}
	jobs    int
}

// NewRenderer starts no process. The caller must Close it.
func NewRenderer(log *slog.Logger) *Renderer {
	r := &Renderer{
		log: log, timeout: renderTimeout, gates: map[string]*gate{}, closed: make(chan struct{}),
		idle: make(chan *process, maxProcesses), vacant: make(chan struct{}, maxProcesses),
	}
	for range maxProcesses {
		r.release(nil)
	}
	return r
}

// Warm starts a process in the background unless there is one. It is cheap, and never blocks.
func (r *Renderer) Warm() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.vacant) < maxProcesses {
		return
	}
	select {
	case <-r.vacant:
		go func() {
			p, _ := startProcess(r.log) // the next job tries again, and reports it
			r.release(p)
		}()
	default:
	}
}

// Close waits for running jobs, and ends the processes.
func (r *Renderer) Close() {
	r.close.Do(func() {
		close(r.closed)
		for range maxProcesses {
			select {
			case p := <-r.idle:
				p.Close()
			case <-r.vacant:
			}
		}
	})
}

func (r *Renderer) run(ctx context.Context, j job) (string, error) {
	g := r.join(j.Template)
	defer r.leave(j.Template, g)
	select {
	case g.running <- struct{}{}:
		defer func() { <-g.running }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	p, err := r.acquire(ctx)
	if err != nil {
		return "", err
	}
	defer func() { r.release(p) }()
	for {
		fresh := p == nil
		if fresh {
			if p, err = startProcess(r.log); err != nil {
				return "", err
			}
		}
		out, err := p.do(j, r.timeout)
		if err == nil {
			return out.Text, out.err()
		}
		p.Close()
		if p = nil; fresh || !errors.Is(err, errGone) {
			return "", err
		}
	}
}

// acquire takes a place, and returns its process if it has one.
func (r *Renderer) acquire(ctx context.Context) (*process, error) {
	var vacant chan struct{}
	if len(r.vacant) == maxProcesses {
		vacant = r.vacant
	}
	for impatient := time.After(patience); ; {
		select {
		case p := <-r.idle:
			return p, nil
		case <-vacant:
			return nil, nil
		case <-impatient:
			vacant = r.vacant
		case <-r.closed:
			return nil, errClosed
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (r *Renderer) release(p *process) {
	if p == nil {
		r.vacant <- struct{}{}
	} else {
		r.idle <- p
	}
}

func (r *Renderer) join(template string) *gate {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := r.gates[template]
	if g == nil {
		g = &gate{running: make(chan struct{}, jobsPerTemplate)}
		r.gates[template] = g
	}
	g.jobs++
	return g
}

func (r *Renderer) leave(template string, g *gate) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if g.jobs--; g.jobs == 0 {
		delete(r.gates, template)
	}
}
