package perf

import (
	"runtime"
	"syscall"
	"time"

	"neso/internal/cpu"
)

// These are replaced in tests, where time is fake and CPU time is not.
var (
	processCPU = func() time.Duration {
		var usage syscall.Rusage
		if syscall.Getrusage(syscall.RUSAGE_SELF, &usage) != nil {
			return 0
		}
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	othersCPU = cpu.Others
)

// busyShare of some cores is as good as all of them, since wake-ups and interrupts take the rest.
const busyShare = 0.85

// watchCores returns a function that says whether this process's cores have been busy since.
func watchCores() (crowded func() bool) {
	// The kernel counts other processes' time in ticks of 10 ms.
	const shortest = 500 * time.Millisecond
	read := func() (cores int, busy time.Duration) {
		cores, busy = othersCPU()
		return cores, busy + processCPU()
	}
	began := time.Now()
	_, before := read()
	return func() bool {
		cores, after := read()
		elapsed := time.Since(began)
		return cores > 0 && elapsed >= shortest && float64(after-before) > busyShare*float64(cores)*float64(elapsed)
	}
}

func (r *Result) warnOfClient(crowded bool) {
	cores := min(cpu.Limit(), runtime.GOMAXPROCS(0))
	share := r.Client.CPUCores / float64(cores)
	late := r.Client.Lateness
	// A starved generator gets little CPU time, and shows as latency that the server does not know of.
	mostlyOutside := !r.open() && r.Server != nil && r.Server.Requests > 0 && r.Stream == nil && r.Server.TotalMS < r.Latency.Mean/2
	switch {
	case share > busyShare:
		r.warn(ClientBound, "The load generator used %.1f of its %d cores, so it may be the bottleneck. Give it more, or a machine of its own.",
			r.Client.CPUCores, cores)
	case late != nil && r.Requests > 0 && (late.Mean > max(0.25, r.Latency.Mean/10) || late.P99 > max(1, r.Latency.P99/4)):
		r.warn(ClientBound, "The load generator sent requests late, by %.3g ms on average and %.3g ms at p99, and latency includes that. "+
			"Give it cores of its own.", late.Mean, late.P99)
	case crowded && (share > 0.1 || mostlyOutside):
		r.warn(ClientBound, "The load generator used %.2g of its %d cores and other processes the rest, so it and the server may have slowed each other. "+
			"Give it cores of its own.", r.Client.CPUCores, cores)
	}
}
