package runtimes

import (
	"os/exec"
	"syscall"
)

// cancelAsGroup has cancellation reach a command's children. The signal must be one that
// ninja can catch, as only it knows the process groups of its compilers.
func cancelAsGroup(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
}
