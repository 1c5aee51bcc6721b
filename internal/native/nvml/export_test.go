package nvml

import (
	"fmt"
	"unsafe"
)

// Claims are what nvml.go takes for granted of nvml.h.
func Claims() (claims []string) {
	var memory memoryInfo
	var process processInfo
	for name, value := range map[string]uintptr{
		"NVML_ERROR_INSUFFICIENT_SIZE":               errorInsufficientSize,
		"NVML_ERROR_FUNCTION_NOT_FOUND":              errorFunctionNotFound,
		"nvmlMemory_v2":                              uintptr(memoryVersion),
		"sizeof(nvmlUtilization_t)":                  unsafe.Sizeof(utilization{}),
		"offsetof(nvmlUtilization_t, gpu)":           unsafe.Offsetof(utilization{}.gpu),
		"offsetof(nvmlMemory_v2_t, total)":           unsafe.Offsetof(memory.total),
		"offsetof(nvmlMemory_v2_t, used)":            unsafe.Offsetof(memory.used),
		"sizeof(nvmlProcessInfo_t)":                  unsafe.Sizeof(process),
		"offsetof(nvmlProcessInfo_t, pid)":           unsafe.Offsetof(process.pid),
		"offsetof(nvmlProcessInfo_t, usedGpuMemory)": unsafe.Offsetof(process.used),
	} {
		claims = append(claims, fmt.Sprintf("%s == %d", name, value))
	}
	for symbol, parameters := range map[string]string{
		symbolInit:        "",
		symbolByUUID:      "const char*, nvmlDevice_t*",
		symbolByBusID:     "const char*, nvmlDevice_t*",
		symbolUtilization: "nvmlDevice_t, nvmlUtilization_t*",
		symbolMemory:      "nvmlDevice_t, nvmlMemory_v2_t*",
		symbolPower:       "nvmlDevice_t, unsigned*",
		symbolPowerLimit:  "nvmlDevice_t, unsigned*",
		symbolEnergy:      "nvmlDevice_t, unsigned long long*",
		symbolProcesses:   "nvmlDevice_t, unsigned*, nvmlProcessInfo_t*",
	} {
		claims = append(claims, fmt.Sprintf("std::is_same_v<decltype(%s), nvmlReturn_t(%s)>", symbol, parameters))
	}
	return claims
}
