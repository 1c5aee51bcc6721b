package trial

import (
	"time"

	"github.com/prometheus/procfs"

	"neso/internal/gpu"
	"neso/internal/tune/result"
)

// Reading a process's memory walks its page tables, so it is done seldom.
const memoryInterval = 400 * time.Millisecond

// A usage follows what a process and its descendants take over a span of time.
type usage struct {
	root       int
	began      time.Time
	cpuSeconds float64
	power      *PowerMeter
	energy     energy

	stop chan struct{}
	peak chan int64
}

func watchUsage(root int, power *PowerMeter) *usage {
	u := &usage{root: root, power: power, stop: make(chan struct{}), peak: make(chan int64)}
	var tree []procfs.Proc
	tree, u.cpuSeconds = processTree(root)
	u.began, u.energy = time.Now(), power.read()
	go func() {
		ticker := time.NewTicker(memoryInterval)
		defer ticker.Stop()
		var peak int64
		for {
			select {
			case <-ticker.C:
				peak = max(peak, proportionalSize(tree))
			case <-u.stop:
				u.peak <- peak
				return
			}
		}
	}()
	return u
}

func (u *usage) finish(m *result.Measurement) {
	seconds := time.Since(u.began).Seconds()
	m.PowerWatts = u.power.joulesSince(u.energy) / seconds
	tree, cpuSeconds := processTree(u.root)
	m.CPUCores = max(cpuSeconds-u.cpuSeconds, 0) / seconds
	close(u.stop)
	m.MemoryBytes = max(<-u.peak, proportionalSize(tree))
	pids := make([]int, len(tree))
	for i, p := range tree {
		pids[i] = p.PID
	}
	for _, bytes := range gpu.MemoryOf(pids) {
		m.GPUMemoryBytes += bytes
	}
}

// processTree returns a process and its descendants, and the CPU time that they and the
// children that they have reaped have used.
func processTree(root int) (tree []procfs.Proc, cpuSeconds float64) {
	all, _ := procfs.AllProcs() // without /proc the figures are zero
	children, used := map[int][]procfs.Proc{}, map[int]float64{}
	for _, p := range all {
		stat, err := p.Stat()
		if err != nil {
			continue // it has gone
		}
		stat.UTime, stat.STime = stat.UTime+uint(stat.CUTime), stat.STime+uint(stat.CSTime)
		children[stat.PPID], used[p.PID] = append(children[stat.PPID], p), stat.CPUTime()
		if p.PID == root {
			tree = append(tree, p)
		}
	}
	for i := 0; i < len(tree); i++ {
		cpuSeconds += used[tree[i].PID]
		tree = append(tree, children[tree[i].PID]...)
	}
	return tree, cpuSeconds
}

// proportionalSize counts a page that several of the processes share once.
func proportionalSize(tree []procfs.Proc) (bytes int64) {
	for _, p := range tree {
		if rollup, err := p.ProcSMapsRollup(); err == nil {
			bytes += int64(rollup.Pss)
		}
	}
	return bytes
}
