// Package nvml binds the part of NVIDIA's management library that reads a card's load,
// memory and power. A card, or an older driver, may lack any one of them.
package nvml

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
)

const (
	library = "libnvidia-ml.so.1"

	errorInsufficientSize = 7
	errorFunctionNotFound = 13

	memoryVersion     = uint32(unsafe.Sizeof(memoryInfo{})) | 2<<24
	valueNotAvailable = ^uint64(0)
)

type utilization struct{ gpu, _ uint32 }

type memoryInfo struct {
	version           uint32
	total, _, _, used uint64
}

type processInfo struct {
	pid  uint32
	used uint64
	_    [2]uint32
}

const (
	symbolInit        = "nvmlInit_v2"
	symbolByUUID      = "nvmlDeviceGetHandleByUUID"
	symbolByBusID     = "nvmlDeviceGetHandleByPciBusId_v2"
	symbolUtilization = "nvmlDeviceGetUtilizationRates"
	symbolMemory      = "nvmlDeviceGetMemoryInfo_v2"
	symbolPower       = "nvmlDeviceGetPowerUsage"
	symbolPowerLimit  = "nvmlDeviceGetEnforcedPowerLimit"
	symbolEnergy      = "nvmlDeviceGetTotalEnergyConsumption"
	symbolProcesses   = "nvmlDeviceGetComputeRunningProcesses_v3"
)

var open = sync.OnceValues(func() (uintptr, error) {
	handle, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return 0, errors.New("the NVIDIA driver's " + library + " is missing; in a container, add utility to NVIDIA_DRIVER_CAPABILITIES")
	}
	return handle, callIn(handle, symbolInit)
})

// An Error is one of NVML's codes.
type Error int32

func (e Error) Error() string { return fmt.Sprintf("NVML error %d", int32(e)) }

//go:uintptrescapes
func callIn(handle uintptr, symbol string, args ...uintptr) error {
	function, err := purego.Dlsym(handle, symbol)
	if err != nil {
		return Error(errorFunctionNotFound)
	}
	if code, _, _ := purego.SyscallN(function, args...); int32(code) != 0 {
		return Error(code)
	}
	return nil
}

//go:uintptrescapes
func call(symbol string, args ...uintptr) error {
	handle, err := open()
	if err != nil {
		return err
	}
	return callIn(handle, symbol, args...)
}

// A Device is a card or a MIG slice. It is safe for concurrent use.
type Device uintptr

// ByUUID takes "GPU-..." or "MIG-...".
func ByUUID(uuid string) (Device, error) { return find(symbolByUUID, uuid) }

// ByBusID returns a whole card.
func ByBusID(id string) (Device, error) { return find(symbolByBusID, id) }

func find(symbol, name string) (d Device, err error) {
	text := append([]byte(name), 0)
	err = call(symbol, uintptr(unsafe.Pointer(&text[0])), uintptr(unsafe.Pointer(&d)))
	return d, err
}

func read[T any](d Device, symbol string, value T) (T, error) {
	err := call(symbol, uintptr(d), uintptr(unsafe.Pointer(&value)))
	return value, err
}

// Utilization is the share of the last second or less in which a kernel ran, from 0 to 1.
func (d Device) Utilization() (float64, error) {
	rates, err := read(d, symbolUtilization, utilization{})
	return float64(rates.gpu) / 100, err
}

// Memory is in bytes. What the driver reserves is not counted as used, as in nvidia-smi.
func (d Device) Memory() (total, used uint64, err error) {
	info, err := read(d, symbolMemory, memoryInfo{version: memoryVersion})
	return info.total, info.used, err
}

// Power is the present draw in watts.
func (d Device) Power() (float64, error) {
	milliwatts, err := read(d, symbolPower, uint32(0))
	return float64(milliwatts) / 1000, err
}

// PowerLimit is in watts.
func (d Device) PowerLimit() (float64, error) {
	milliwatts, err := read(d, symbolPowerLimit, uint32(0))
	return float64(milliwatts) / 1000, err
}

// Energy is the joules used since the driver was loaded.
func (d Device) Energy() (float64, error) {
	millijoules, err := read(d, symbolEnergy, uint64(0))
	return float64(millijoules) / 1000, err
}

// Processes returns the bytes that each process holds, by pid.
func (d Device) Processes() (map[int]int64, error) {
	for room := uint32(64); ; room *= 4 {
		infos, count := make([]processInfo, room), room
		err := call(symbolProcesses, uintptr(d), uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(&infos[0])))
		if errors.Is(err, Error(errorInsufficientSize)) && count > room {
			continue
		} else if err != nil {
			return nil, err
		}
		held := map[int]int64{}
		for _, info := range infos[:count] {
			if info.used != valueNotAvailable {
				held[int(info.pid)] += int64(info.used)
			}
		}
		return held, nil
	}
}
