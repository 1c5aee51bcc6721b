package worker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"neso/internal/backend"
)

// Files are a worker's descriptors. The launcher passes them on and does not close them.
type Files struct {
	Output   *os.File // 1 and 2
	Socket   *os.File // 3
	Lifeline *os.File // 4
}

// A Launcher starts a worker as the leader of a new process group. wait returns
// when it has ended, with an error that says how unless its status was 0.
type Launcher func(ctx context.Context, files Files) (pid int, wait func() error, err error)

// Command launches a program. command is called for each start.
func Command(command func() *exec.Cmd) Launcher {
	return func(_ context.Context, files Files) (int, func() error, error) {
		cmd := command()
		cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = files.Output, files.Output, []*os.File{files.Socket, files.Lifeline}
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		if err := cmd.Start(); err != nil {
			return 0, nil, err
		}
		return cmd.Process.Pid, func() error {
			err := cmd.Wait()
			if exit, ok := errors.AsType[*exec.ExitError](err); ok {
				status, _ := exit.Sys().(syscall.WaitStatus)
				return Ended(status.Signal(), err)
			}
			return err
		}, nil
	}
}

// Ended marks the death of a process as an interruption, if its signal is one that no fault raises.
func Ended(signal syscall.Signal, death error) error {
	if signal == unix.SIGKILL || signal == unix.SIGTERM {
		return backend.Interrupted(death)
	}
	return death
}

// keptLines of a worker's output are repeated when it dies.
const keptLines = 20

// A process is a running worker, and all that it starts.
type process struct {
	pid    int
	socket *os.File
	// The kernel kills the process group when the write end of this pipe closes, as
	// it does however the server ends. Unlike the parent-death signal, that reaches
	// grandchildren, and workers that another process forked for us.
	lifeline, lifelineEnd *os.File

	exited chan struct{}
	status error // set before exited closes

	drained chan struct{} // its output has ended
	mu      sync.Mutex
	tail    []string
}

func startProcess(ctx context.Context, launch Launcher, log *slog.Logger) (_ *process, err error) {
	p := &process{exited: make(chan struct{}), drained: make(chan struct{})}
	var files Files
	var output *os.File
	defer func() {
		closeFiles(files.Socket, files.Output)
		if err != nil {
			closeFiles(p.socket, p.lifeline, p.lifelineEnd, output)
		}
	}()
	var errs [3]error
	p.socket, files.Socket, errs[0] = socketPair()
	output, files.Output, errs[1] = os.Pipe()
	p.lifelineEnd, p.lifeline, errs[2] = os.Pipe()
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	files.Lifeline = p.lifelineEnd
	// Fd makes it blocking, as a program expects its output to be.
	_ = files.Output.Fd()

	var wait func() error
	if p.pid, wait, err = launch(ctx, files); err != nil {
		return nil, err
	}
	if err := armLifeline(p.lifelineEnd, p.pid); err != nil && !errors.Is(err, unix.ESRCH) {
		log.Warn("a worker's own children may outlive the server", "error", err)
	}
	go p.logOutput(output, log.With("pid", p.pid))
	go func() {
		p.status = wait()
		close(p.exited)
	}()
	return p, nil
}

func armLifeline(readEnd *os.File, group int) error {
	for _, setting := range [][2]int{{unix.F_SETOWN, -group}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC}} {
		if _, err := unix.FcntlInt(readEnd.Fd(), setting[0], setting[1]); err != nil {
			return err
		}
	}
	return nil
}

func closeFiles(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // nil is allowed
	}
}

func (p *process) logOutput(output *os.File, log *slog.Logger) {
	defer close(p.drained)
	defer output.Close()
	// A longer line is logged in pieces.
	reader := bufio.NewReaderSize(output, 8<<10)
	for {
		piece, _, err := reader.ReadLine()
		if err != nil {
			return
		}
		line := string(piece)
		log.Info("worker output", "line", line)
		p.mu.Lock()
		p.tail = append(p.tail[max(0, len(p.tail)+1-keptLines):], line)
		p.mu.Unlock()
	}
}

// kill ends the process group, and waits for the worker.
func (p *process) kill() {
	select {
	case <-p.exited:
	default:
		_ = unix.Kill(-p.pid, unix.SIGKILL)
	}
	closeFiles(p.lifeline, p.lifelineEnd)
	<-p.exited
}

// lastOutput is for a process that has been killed.
func (p *process) lastOutput() string {
	select {
	case <-p.drained:
	case <-time.After(time.Second): // a daemon that it started still holds the pipe
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Join(p.tail, "\n")
}

// memory counts the process's share of each page, so that workers which share
// libraries, snapshots or a parent's pages are not each charged for the whole.
func (p *process) memory() (memory backend.Memory) {
	rollup, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", p.pid)) // one that has gone holds nothing
	for line := range strings.Lines(string(rollup)) {
		var name string
		var kilobytes int64
		_, _ = fmt.Sscan(line, &name, &kilobytes)
		switch name {
		case "Pss:":
			memory.Private += kilobytes << 10
		case "Pss_File:":
			memory.Private, memory.Mapped = memory.Private-kilobytes<<10, kilobytes<<10
		}
	}
	return memory
}
