package convert

import (
	"context"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// selfCommand runs this very binary, even if its file has been replaced or deleted.
func selfCommand(ctx context.Context, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	// In a group of its own, a Ctrl-C reaches it only through its parent.
	cmd.Args, cmd.SysProcAttr = args, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	return cmd
}

func wasKilled(state *os.ProcessState) bool {
	status, _ := state.Sys().(syscall.WaitStatus)
	return status.Signal() == syscall.SIGKILL
}

// settleIn prepares a child. A sandbox may refuse any step, and the work goes on.
func settleIn(memory int64) {
	_ = os.WriteFile("/proc/self/comm", []byte("neso-forest"), 0)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	_ = unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{})
	_ = unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: uint64(memory), Max: uint64(memory)})
}
