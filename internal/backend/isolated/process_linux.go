package isolated

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"neso/internal/worker"
)

// faults are the signals by which native code crashes, and what each tends to mean.
var faults = map[syscall.Signal]string{
	unix.SIGFPE:  "an integer was divided by zero, or the lowest by -1",
	unix.SIGSEGV: "the runtime crashed on an input or on the model's file",
	unix.SIGABRT: "the runtime gave up on an input or on the model's file",
	unix.SIGILL:  "the runtime met an instruction that this processor lacks",
	unix.SIGBUS:  "a mapped file was cut short",
}

// LaunchSelf runs this very binary, even if its file has been replaced or deleted.
func LaunchSelf(args, env []string) worker.Launcher {
	launch := worker.Command(func() *exec.Cmd {
		// Of two values the later counts.
		return &exec.Cmd{Path: "/proc/self/exe", Args: args, Env: slices.Concat(env, os.Environ())}
	})
	return func(ctx context.Context, files worker.Files) (int, func() error, error) {
		pid, wait, err := launch(ctx, files)
		return pid, func() error { return explain(wait()) }, err
	}
}

func explain(death error) error {
	if exit, ok := errors.AsType[*exec.ExitError](death); ok {
		if status, _ := exit.Sys().(syscall.WaitStatus); faults[status.Signal()] != "" {
			return fmt.Errorf("%w: %s", death, faults[status.Signal()])
		}
	}
	return death
}

func nameProcess(name string) { _ = os.WriteFile("/proc/self/comm", []byte(name), 0) }

// SettleIn prepares a worker, which ps shows by name. A sandbox may refuse any step, and the work goes on.
func SettleIn(name string) {
	nameProcess(name)
	// If a request has it take all memory, the kernel should end it and not the server.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("900"), 0)
	// A client could otherwise fill the disk, and each restart would wait for the dump.
	_ = unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{})
	// Go would answer a fault with pages of its own stacks and exit status 2. By the
	// default action the server learns the signal, and keeps the runtime's last words.
	var defaultAction [4]uint64
	const maskSize = 8
	for signal := range faults {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&defaultAction)), 0, maskSize, 0, 0)
	}
}
