package snapshotted

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"time"

	"neso/internal/backend"
	"neso/internal/infer"
)

// errCrashed is a child's death by its own fault, which the same job would repeat.
var errCrashed = errors.New("the snapshot process crashed")

// A child is a process that starts on first need, and again after it dies.
type child struct {
	cache *Cache
	idle  bool
	*process
}

type process struct {
	cmd     *exec.Cmd
	jobs    io.Writer
	replies *os.File
	decoder *json.Decoder
	stderr  firstBytes
	exited  chan struct{}
}

func (c *Cache) newChild(idle bool) *child { return &child{cache: c, idle: idle} }

func (c *child) start() error {
	setup, err := json.Marshal(c.cache.opts.Setup)
	if err != nil {
		return err
	}
	replies, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	p := &process{cmd: selfCommand(c.cache.opts.Command), replies: replies, decoder: json.NewDecoder(replies), exited: make(chan struct{})}
	p.cmd.ExtraFiles, p.cmd.Stderr, p.cmd.WaitDelay = []*os.File{theirs}, &p.stderr, time.Second
	if p.jobs, err = p.cmd.StdinPipe(); err != nil {
		return errors.Join(err, replies.Close())
	}
	started := make(chan error)
	go func() {
		// The parent-death signal comes when the spawning thread ends, so that thread
		// is kept from any goroutine that might end it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.cmd.Start()
		if started <- err; err == nil {
			_ = p.cmd.Wait()
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return errors.Join(err, replies.Close())
	}
	c.process = p
	// If the child is dead already, its first job finds out how.
	_ = json.NewEncoder(p.jobs).Encode(greeting{c.cache.store.Options(), c.idle, setup})
	return nil
}

// do runs one job. The child is killed if ctx ends or the limit passes.
func (c *child) do(ctx context.Context, j job, limit time.Duration) (r reply, err error) {
	if c.process == nil {
		if err := c.start(); err != nil {
			return r, fmt.Errorf("cannot start the snapshot process: %w", err)
		}
	}
	p := c.process
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the snapshot process did not finish in %v", limit))
	defer cancel()
	spare := context.AfterFunc(ctx, func() { _ = p.cmd.Process.Kill() })
	if err = json.NewEncoder(p.jobs).Encode(j); err == nil {
		err = p.decoder.Decode(&r)
	}
	if spare() && err == nil {
		return r, r.err()
	}
	c.stop()
	switch state := p.cmd.ProcessState; {
	case ctx.Err() != nil:
		return reply{}, context.Cause(ctx)
	case wasKilled(state):
		return reply{}, backend.Interrupted(fmt.Errorf("the snapshot process was stopped (%v), perhaps for lack of memory", state))
	default:
		line, _, _ := bytes.Cut(bytes.TrimSpace(p.stderr), []byte("\n"))
		return reply{}, fmt.Errorf("%w (%v): %s", errCrashed, state, infer.Quote(string(line)))
	}
}

// stop kills the process, which between jobs has nothing to lose.
func (c *child) stop() {
	if c.process != nil {
		_ = c.cmd.Process.Kill()
		<-c.exited
		_ = c.replies.Close()
		c.process = nil
	}
}

// firstBytes keeps the start of what is written, where a crash gives its reason.
type firstBytes []byte

func (b *firstBytes) Write(p []byte) (int, error) {
	const most = 4 << 10
	*b = append(*b, p[:min(len(p), most-len(*b))]...)
	return len(p), nil
}
