package flat

import "math"

// ZeroBand is the largest magnitude that counts as zero where zero is missing. It is LightGBM's.
const ZeroBand = float32(1e-35)

// The keys of a categorical column.
const (
	missingCategory = iota
	invalidCategory
	firstCategory
)

func (r reading) key(x float32) uint32 {
	switch {
	case r&asCategory != 0:
		return r.categoryKey(x)
	case x != x, r&zeroIsMissing != 0 && -ZeroBand <= x && x <= ZeroBand:
		return -uint32(r & missingRight) // below or above every number's
	default:
		return numberKey(x)
	}
}

func (r reading) categoryKey(x float32) uint32 {
	switch {
	case x != x:
		return missingCategory
	case 0 <= x && x <= maxCategory:
		return firstCategory + uint32(x)
	case r&truncated != 0 && -1 < x && x < 0:
		return firstCategory
	default:
		return invalidCategory
	}
}

// numberKey orders integers as the floats are ordered.
func numberKey(x float32) uint32 {
	bits := math.Float32bits(x + 0) // -0 + 0 is +0
	return bits ^ (uint32(int32(bits)>>31) | 1<<31)
}

// thresholdKey returns the greatest key that passes x < threshold, or x <= threshold if
// inclusive. Rounding the threshold to the nearest FP32 would misplace one value.
func thresholdKey(threshold float64, inclusive bool) uint32 {
	if math.IsNaN(threshold) {
		return 0
	}
	nearest := float32(threshold)
	if float64(nearest) < threshold || inclusive && float64(nearest) == threshold {
		return numberKey(nearest)
	}
	return numberKey(nearest) - 1
}

// setKeys gives a group's lanes the keys of as many rows. keys has lanes entries a column.
func (f *Forest) setKeys(keys []uint32, rows []float32) {
	for i := 1; i < len(f.columns); i++ {
		c, group := f.columns[i], (*[lanes]uint32)(keys[i*lanes:])
		for lane := range group {
			x := rows[lane*f.Features+int(c.feature)]
			if c.reading <= missingRight && x == x {
				group[lane] = numberKey(x) // the common case, without a call
			} else {
				group[lane] = c.reading.key(x)
			}
		}
	}
}

// spreadKeys gives every lane the keys of one row.
func (f *Forest) spreadKeys(keys []uint32, row []float32) {
	for i := 1; i < len(f.columns); i++ {
		c := f.columns[i]
		k := c.reading.key(row[c.feature])
		*(*[lanes]uint32)(keys[i*lanes:]) = [lanes]uint32{k, k, k, k, k, k, k, k}
	}
}
