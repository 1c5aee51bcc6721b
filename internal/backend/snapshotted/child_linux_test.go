package snapshotted

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func alive(id int) bool { return syscall.Kill(id, 0) == nil }

func TestTheChildGivesWayAndEndsWithTheCache(t *testing.T) {
	r := newRig(t)
	r.builds.helper.idle = true
	spec := r.model("hanging", 100)
	r.wake(spec, fromSource)
	r.until("the build to begin", func() bool { return builders(spec) != nil })
	child := builders(spec)[0]
	for _, thread := range must(os.ReadDir(fmt.Sprintf("/proc/%d/task", child))) {
		id := must(strconv.Atoi(thread.Name()))
		io, _, _ := unix.Syscall(unix.SYS_IOPRIO_GET, 1, uintptr(id), 0)
		if policy := must(unix.SchedGetAttr(id, 0)).Policy; policy != unix.SCHED_IDLE || io>>13 != 3 {
			t.Errorf("thread %d has policy %d and I/O priority %#x", id, policy, io)
		}
	}
	if score := must(os.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", child))); strings.TrimSpace(string(score)) != "1000" {
		t.Errorf("oom_score_adj is %s", score)
	}
	r.Close()
	r.until("the child to go", func() bool { return !alive(child) })
	r.wantLogged("level=WARN", 0)
}

func TestTheChildOutlivesTheThreadThatAskedForIt(t *testing.T) {
	r := newRig(t)
	helper := r.newChild(false)
	defer helper.stop()
	nothing := job{Verify: &verifyJob{}}
	thread := make(chan int)
	for id := os.Getpid(); id == os.Getpid(); { // the main thread never ends
		helper.stop()
		go func() {
			runtime.LockOSThread() // so that the thread ends with the goroutine
			must(helper.do(t.Context(), nothing, time.Minute))
			thread <- unix.Gettid()
		}()
		if id = <-thread; id != os.Getpid() {
			r.until("the thread to end", func() bool { return unix.Tgkill(os.Getpid(), id, 0) != nil })
		}
	}
	if _, err := helper.do(t.Context(), nothing, time.Minute); err != nil {
		t.Error(err)
	}
}

func TestAKilledChildIsSweptUpAfterAndNotHeldAgainstTheModel(t *testing.T) {
	r := newRig(t)
	spec := r.model("hanging", 100)
	for attempt := range 2 {
		r = r.restart()
		r.wake(spec, fromSource)
		r.until("the build to begin", func() bool { return len(builders(spec)) > attempt })
		if err := syscall.Kill(builders(spec)[attempt], syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
		r.settle()
		r.wantLogged("perhaps for lack of memory", 1)
		if left := must(os.ReadDir(r.opts.Store.Dir + "/v1/building")); len(left) > 0 {
			t.Errorf("left %v", left)
		}
	}
}
