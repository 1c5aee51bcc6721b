package snapshotted

import (
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// selfCommand runs this very binary, even if its file has been replaced or deleted.
func selfCommand(args []string) *exec.Cmd {
	return &exec.Cmd{
		Path: "/proc/self/exe", Args: args,
		// In a group of its own, a Ctrl-C reaches it only through its parent.
		SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true},
	}
}

// wasKilled tells a death that came from outside. Work succeeds when it is asked to stop.
func wasKilled(state *os.ProcessState) bool {
	status, _ := state.Sys().(syscall.WaitStatus)
	signal := status.Signal()
	return state.Success() || signal == syscall.SIGKILL || signal == syscall.SIGTERM || signal == syscall.SIGINT || signal == syscall.SIGHUP
}

// settleIn prepares a child. A sandbox may refuse any step, and the work goes on.
func settleIn(idle bool) {
	unix.Umask(0o077)
	unix.CloseOnExec(replyFD)
	_ = os.WriteFile("/proc/self/comm", []byte("neso-snapshot"), 0)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	// Priorities belong to threads, and a new one takes its maker's.
	for done := map[string]bool{}; idle; {
		threads, _ := os.ReadDir("/proc/self/task")
		idle = false
		for _, thread := range threads {
			if id, err := strconv.Atoi(thread.Name()); err == nil && !done[thread.Name()] {
				makeIdle(id)
				done[thread.Name()], idle = true, true
			}
		}
	}
}

func makeIdle(thread int) {
	const (
		nicest        = 19
		ioprioProcess = 1       // IOPRIO_WHO_PROCESS
		ioprioIdle    = 3 << 13 // IOPRIO_CLASS_IDLE
	)
	_ = unix.Setpriority(unix.PRIO_PROCESS, thread, nicest)
	_ = unix.SchedSetAttr(thread, &unix.SchedAttr{Policy: unix.SCHED_IDLE, Nice: nicest}, 0)
	_, _, _ = unix.Syscall(unix.SYS_IOPRIO_SET, ioprioProcess, uintptr(thread), ioprioIdle)
}
