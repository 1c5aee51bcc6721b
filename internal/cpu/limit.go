// Package cpu finds how many processors the server may use, and shares them
// among its models.
package cpu

import (
	"io/fs"
	"math"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"
)

// Limit returns the processors that this process may keep busy: the smaller of
// its CPU set and its cgroup quota. GOMAXPROCS will not do, as it never follows
// a quota below two and rounds up, and a thread too many gets the whole process
// throttled.
func Limit() int {
	return limit(runtime.NumCPU(), quota(os.DirFS("/")))
}

func limit(cpuSet int, quota float64) int {
	return max(1, int(min(float64(cpuSet), quota)))
}

// quota returns the tightest CPU quota on this process's cgroup and its
// ancestors, or infinity. Walking up also covers a container that sees its own
// group as the root of the mount, under the host's name for it.
func quota(root fs.FS) float64 {
	tightest := math.Inf(1)
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup") // no file, no quota
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 {
			continue
		}
		mount, files := "sys/fs/cgroup", []string{"cpu.max"}
		if controllers := fields[1]; controllers != "" {
			if !strings.Contains(","+controllers+",", ",cpu,") {
				continue
			}
			mount, files = "sys/fs/cgroup/cpu", []string{"cpu.cfs_quota_us", "cpu.cfs_period_us"}
		}
		for group := path.Clean("/" + fields[2]); ; group = path.Dir(group) {
			tightest = min(tightest, readQuota(root, path.Join(mount, group), files))
			if group == "/" {
				break
			}
		}
	}
	return tightest
}

// readQuota divides the allowance by the period, which the files give in that order.
func readQuota(root fs.FS, dir string, files []string) float64 {
	var numbers []float64
	for _, file := range files {
		text, _ := fs.ReadFile(root, path.Join(dir, file))
		for field := range strings.FieldsSeq(string(text)) {
			if number, err := strconv.ParseFloat(field, 64); err == nil && number > 0 {
				numbers = append(numbers, number)
			}
		}
	}
	if len(numbers) != 2 {
		return math.Inf(1)
	}
	return numbers[0] / numbers[1]
}
