package cpu

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Others returns how many cores this process may run on, and the time that other processes have
// had on them. Both are zero if the system does not tell.
func Others() (cores int, busy time.Duration) {
	u := readUsage()
	return u.cores, u.others
}

func readUsage() usage {
	var allowed unix.CPUSet
	var own unix.Timespec
	stat, err := os.ReadFile("/proc/stat")
	if err != nil || unix.SchedGetaffinity(0, &allowed) != nil || unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &own) != nil {
		return usage{}
	}
	return usage{allowed.Count(), busyTime(string(stat), allowed.IsSet) - time.Duration(own.Nano())}
}

// busyTime sums /proc/stat over some cores. It leaves out niced processes, which give way.
func busyTime(stat string, counts func(core int) bool) (busy time.Duration) {
	const tick = 10 * time.Millisecond // USER_HZ, the same on every architecture that Go has
	for line := range strings.Lines(stat) {
		if !strings.HasPrefix(line, "cpu") || strings.HasPrefix(line, "cpu ") {
			continue
		}
		var core, user, nice, system int
		if _, err := fmt.Sscanf(line, "cpu%d %d %d %d", &core, &user, &nice, &system); err == nil && counts(core) {
			busy += time.Duration(user+system) * tick
		}
	}
	return busy
}
