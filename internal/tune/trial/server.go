// Package trial runs one real server, checks its answers and measures it under load.
package trial

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"time"

	"neso/internal/perf/kserve"
)

// A Launcher starts servers, one at a time.
type Launcher struct {
	// Binary is the path of neso.
	Binary string
	// Flags are those that both serve and snapshot build take. ServeFlags are for serve alone.
	Flags, ServeFlags []string
	// Env must have none of the variables that stand for the flags of serve.
	Env []string
	// Snapshots is a store that nothing else uses.
	Snapshots string
}

// A Server is a running child process that listens on loopback.
type Server struct {
	*process
	clients map[kserve.Protocol]*kserve.Client
}

// Start serves a repository, and returns once every model has loaded. ctx bounds only the start.
func (l *Launcher) Start(ctx context.Context, repository string) (*Server, error) {
	flags := slices.Concat(l.Flags, []string{"--model-repository=" + repository, "--snapshot-dir=" + l.Snapshots})
	// Otherwise the server would build snapshots while it is measured. A model that the
	// builder fails on is left for the server to judge.
	builder, err := l.spawn(slices.Concat([]string{"snapshot", "build"}, flags))
	if err != nil {
		return nil, err
	}
	select {
	case <-builder.exited:
	case <-ctx.Done():
		builder.stop()
		return nil, context.Cause(ctx)
	}

	p, err := l.spawn(slices.Concat([]string{
		"serve", "--host=127.0.0.1", "--http-port=0", "--grpc-port=0", "--allow-metrics=false", "--exit-timeout-secs=1",
		"--http-max-input-size=2GiB", "--grpc-max-input-size=2GiB", "--log-format=json", "--log-verbose=1",
	}, flags, l.ServeFlags))
	if err != nil {
		return nil, err
	}
	s := &Server{process: p, clients: map[kserve.Protocol]*kserve.Client{}}
	if err := s.connect(ctx); err != nil {
		s.Stop()
		return nil, err
	}
	return s, nil
}

func (s *Server) connect(ctx context.Context) error {
	select {
	case <-s.log.serving:
	case <-s.exited:
		return s.death()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	for _, protocol := range []kserve.Protocol{kserve.HTTP, kserve.GRPC} {
		client, err := kserve.Dial(kserve.Options{Address: s.log.address(string(protocol)), Protocol: protocol})
		if err != nil {
			return err
		}
		s.clients[protocol] = client
	}
	return nil
}

// Model returns a model's metadata and the config in force.
func (s *Server) Model(ctx context.Context, name string) (*kserve.Model, error) {
	model, err := s.clients[kserve.GRPC].Model(ctx, name, "")
	return model, s.explain(err)
}

// Stop returns once the server has gone. Its workers die with it.
func (s *Server) Stop() {
	for _, client := range s.clients {
		_ = client.Close() // nothing is waiting on it
	}
	s.stop()
}

// explain replaces a client's error by its cause, if that is the server's death.
func (s *Server) explain(err error) error {
	if err == nil {
		return nil
	}
	select {
	case <-s.exited:
		return s.death()
	case <-time.After(50 * time.Millisecond): // its sockets close before it is reaped
		return err
	}
}

type process struct {
	cmd    *exec.Cmd
	log    *serverLog
	exited chan struct{}
}

func (l *Launcher) spawn(args []string) (*process, error) {
	p := &process{cmd: exec.Command(l.Binary, args...), log: newServerLog(), exited: make(chan struct{})} //nolint:noctx // stop ends it
	p.cmd.Args[0], p.cmd.Env, p.cmd.Stderr, p.cmd.WaitDelay = "neso", l.Env, p.log, time.Second
	// In a group of its own it does not get the terminal's interrupt, which would look like a failed trial.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	go func() {
		// The parent-death signal follows this thread, which must outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.cmd.Start()
		if started <- err; err == nil {
			_ = p.cmd.Wait() // death reads the status
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("starting a server: %w", err)
	}
	return p, nil
}

func (p *process) stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // it may have gone already
	select {
	case <-p.exited:
	case <-time.After(1500 * time.Millisecond):
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
}

// death says why a process that has exited did so.
func (p *process) death() error {
	fatal, stray := p.log.lastWords()
	switch {
	case fatal != "":
		return errors.New(fatal)
	case stray != "":
		return fmt.Errorf("the server died (%v): %s", p.cmd.ProcessState, stray)
	default:
		return fmt.Errorf("the server died (%v)", p.cmd.ProcessState)
	}
}
