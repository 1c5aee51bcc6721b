package snapshot

import (
	"errors"
	"math"
	"strconv"
	"strings"
)

var sizeUnits = map[string]int64{
	"": 1, "b": 1,
	"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
	"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
}

// ParseSize reads a positive number of bytes, with or without a unit.
func ParseSize(value string) (int64, error) {
	suffix := strings.TrimLeft(value, "0123456789")
	n, err := strconv.ParseInt(strings.TrimSuffix(value, suffix), 10, 64)
	unit, known := sizeUnits[strings.ToLower(strings.TrimSpace(suffix))]
	if err != nil || !known || n == 0 || n > math.MaxInt64/unit {
		return 0, errors.New("expected a positive number of bytes, or a size such as 64MiB or 1GB")
	}
	return n * unit, nil
}
