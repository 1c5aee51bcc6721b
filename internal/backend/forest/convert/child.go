package convert

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"neso/internal/backend"
)

// A verdict is the first line that the child writes. The forest follows, unless there is an error.
type verdict struct{ Error string }

// patience ends a parser that a malformed file has sent in circles.
func patience(size int64) time.Duration { return time.Minute + time.Duration(size/1e6)*time.Second }

// allowance is far more memory than a sound file needs. A damaged length could ask for all
// that there is, and a container may then be killed whole.
func allowance(file string) int64 {
	const base, perByte = 1 << 30, 64
	if info, err := os.Stat(file); err == nil {
		return base + perByte*info.Size()
	}
	return base
}

// Run writes the job's forest to w. command is the arguments, from the name on, that make
// this program call Work.
func Run(ctx context.Context, command []string, job Job, w io.Writer) error {
	info, err := os.Stat(job.File)
	if err != nil {
		return err
	}
	order, err := json.Marshal(job)
	if err != nil {
		return err
	}
	limit := patience(info.Size())
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("%s: it was still being read after %v; %s", job.File, limit, saveAgain))
	defer cancel()
	child := selfCommand(ctx, command)
	child.Stdin = bytes.NewReader(order)
	pipe, err := child.StdoutPipe()
	if err != nil {
		return err
	}
	// The parent-death signal comes when the spawning thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := child.Start(); err != nil {
		return fmt.Errorf("cannot start the process that imports forests: %w", err)
	}
	failure := receive(bufio.NewReader(pipe), w)
	_ = pipe.Close() // which ends a child that is still writing
	death := child.Wait()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case failure != nil:
		return failure
	case death != nil && wasKilled(child.ProcessState):
		return backend.Interrupted(fmt.Errorf("%s: the process that read it was killed, perhaps for lack of memory; give the server more, or if the file is damaged, %s", job.File, saveAgain))
	case death != nil:
		return fmt.Errorf("%s: the process that read it crashed (%w), so the file is likely damaged; %s", job.File, death, saveAgain)
	}
	return nil
}

// receive leaves a child that says nothing to be judged by how it ended.
func receive(r *bufio.Reader, w io.Writer) error {
	line, _ := r.ReadBytes('\n')
	var v verdict
	if json.Unmarshal(line, &v) == nil && v.Error != "" {
		return errors.New(v.Error)
	}
	_, err := r.WriteTo(w)
	return err
}

// Work is the child's side: it does one job.
func Work() error {
	var job Job
	if err := json.NewDecoder(os.Stdin).Decode(&job); err != nil {
		return fmt.Errorf("only a server runs this command: %w", err)
	}
	settleIn(allowance(job.File))
	runtime.LockOSThread()
	forest, err := job.run()
	if err != nil {
		return json.NewEncoder(os.Stdout).Encode(verdict{err.Error()})
	}
	if err := json.NewEncoder(os.Stdout).Encode(verdict{}); err != nil {
		return err
	}
	_, err = forest.WriteTo(os.Stdout)
	return err
}
