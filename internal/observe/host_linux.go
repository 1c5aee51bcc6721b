package observe

import (
	"errors"

	"github.com/prometheus/procfs"
)

func readCPUTimes() (cpuTimes, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return cpuTimes{}, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return cpuTimes{}, err
	}
	cpu := stat.CPUTotal
	busy := cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ + cpu.Steal
	return cpuTimes{busy: busy, total: busy + cpu.Idle + cpu.Iowait}, nil
}

func readMemory() (total, used uint64, err error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, 0, err
	}
	info, err := proc.Meminfo()
	if err != nil {
		return 0, 0, err
	}
	if info.MemTotalBytes == nil || info.MemAvailableBytes == nil {
		return 0, 0, errors.New("/proc/meminfo lacks MemTotal or MemAvailable")
	}
	total = *info.MemTotalBytes
	return total, total - min(total, *info.MemAvailableBytes), nil
}
