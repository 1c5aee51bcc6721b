// Package gpu finds the machine's cards, and keeps and moves tensors on them.
//
// A tensor on a card is complete when it is handed over, and no work that reads it is
// in flight when it is released. So no stream or event crosses a package or a process.
package gpu

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"

	"neso/internal/native/cuda"
)

// A Device is one card, or one MIG slice.
type Device = cuda.Device

const (
	// minCapabilityVariable is the flag's own, through which child processes learn of it.
	minCapabilityVariable = "NESO_MIN_SUPPORTED_COMPUTE_CAPABILITY"
	defaultMinCapability  = 6.0
)

// SetMinCapability hides the cards whose compute capability is lower, from this process
// and from those that it starts.
func SetMinCapability(version float64) {
	_ = os.Setenv(minCapabilityVariable, strconv.FormatFloat(version, 'f', -1, 64)) // the name is valid
}

// minCapability is in tenths.
func minCapability() int {
	version, err := strconv.ParseFloat(os.Getenv(minCapabilityVariable), 64)
	if err != nil {
		version = defaultMinCapability
	}
	return int(math.Round(version * 10))
}

// Devices lists the cards that models may use, by ordinal, or says why there is none.
// The first call starts the driver, which takes up to seconds if there is one.
func Devices() ([]*Device, error) {
	all, err := cuda.Devices()
	if err != nil {
		if visible, isSet := os.LookupEnv("CUDA_VISIBLE_DEVICES"); isSet {
			err = fmt.Errorf("%w, with CUDA_VISIBLE_DEVICES=%q", err, visible)
		}
		return nil, err
	}
	least := minCapability()
	usable := slices.DeleteFunc(slices.Clone(all), func(d *Device) bool { return d.Major*10+d.Minor < least })
	if len(usable) == 0 {
		return nil, fmt.Errorf("no card reaches --min-supported-compute-capability, which is %d.%d: GPU 0 has %d.%d", least/10, least%10, all[0].Major, all[0].Minor)
	}
	return usable, nil
}

// Present reports whether models have a card to use.
func Present() bool {
	_, err := Devices()
	return err == nil
}

// ByOrdinal returns a card that this process can see, whatever its compute capability.
func ByOrdinal(ordinal int) (*Device, error) {
	return find(ordinal, func(d *Device) bool { return d.Ordinal == ordinal })
}

// ByUUID is ByOrdinal for a card that another process names.
func ByUUID(uuid cuda.UUID) (*Device, error) {
	return find(uuid, func(d *Device) bool { return d.UUID == uuid })
}

func find(name any, matches func(*Device) bool) (*Device, error) {
	all, err := cuda.Devices()
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(all, matches); i >= 0 {
		return all[i], nil
	}
	return nil, fmt.Errorf("there is no GPU %v", name)
}
