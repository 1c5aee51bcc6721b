package cli

import "golang.org/x/sys/unix"

// forbidInspection closes this process's environ, mem and fd in /proc to all who lack
// CAP_SYS_PTRACE, and forbids core dumps. A child is open again once it calls exec.
func forbidInspection() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }
