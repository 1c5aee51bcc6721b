package dynamic

import (
	"math"
	"time"
)

const (
	// costMemory is about how many executions an estimate rests on.
	costMemory = 32
	// An execution is a surprise if no line through the estimate comes within this factor.
	surprise = 2
	// This many surprises in a row, all one way, mean that the model's speed has changed.
	changed = 3
	// Three mean deviations would cover 99% of a normal distribution, but times have a longer tail.
	deviations = 4
)

// A cost estimates how long a batch takes: a line in its rows, fitted by least squares
// to recent executions. The zero value has seen none, and expects no time at all.
type cost struct {
	rows, time float64 // the means, through which the line passes
	variance   float64 // of the rows
	slope      float64
	deviation  float64 // the mean error, as a share of the estimate
	samples    int
	surprises  int // in a row; negative if they were fast
	largest    int // the most rows measured
}

func (c *cost) mean(rows int) time.Duration {
	return time.Duration(c.time + c.slope*(float64(rows)-c.rows))
}

// margin is what to add to a mean so that few executions take longer.
func (c *cost) margin(mean time.Duration) time.Duration {
	return time.Duration(deviations * c.deviation * float64(mean))
}

func (c *cost) observe(rows int, took time.Duration) {
	x, y := float64(rows), float64(max(took, 1))
	c.largest = max(c.largest, rows)
	if c.samples > 0 {
		y = c.temper(x, y)
	}
	if c.samples == 0 {
		c.rows, c.time, c.variance, c.slope, c.samples = x, y, 0, 0, 1
		return
	}
	c.samples = min(c.samples+1, costMemory)
	weight, expected := 1/float64(c.samples), max(float64(c.mean(rows)), 1)
	dx, miss := x-c.rows, y-expected
	if c.samples > 2 { // before that there is no slope to have missed by
		c.deviation += (min(math.Abs(miss)/expected, 1) - c.deviation) * weight
	}
	c.variance = (1 - weight) * (c.variance + weight*dx*dx)
	// While all batches have one size, nothing supports the slope. It then sinks, until
	// a larger batch looks affordable and measures it again.
	const doubt = 0.01
	c.slope += weight * ((1-weight)*dx*miss - doubt*c.slope/8) / (c.variance + doubt)
	c.rows += weight * dx
	c.time += weight * (y - c.time)
	c.slope = min(max(c.slope, 0), c.time/c.rows)
}

// temper bounds a time by what a flat and a proportional cost allow, so that one stall
// counts for little. If the model's speed has changed, it drops the samples instead.
func (c *cost) temper(rows, took float64) float64 {
	scale := rows / c.rows
	low, high := c.time*min(scale, 1)/surprise, c.time*max(scale, 1)*surprise
	switch {
	case took > high:
		c.surprises = max(c.surprises, 0) + 1
	case took < low:
		c.surprises = min(c.surprises, 0) - 1
	default:
		c.surprises = 0
	}
	if max(c.surprises, -c.surprises) >= min(changed, c.samples) {
		c.samples, c.surprises = 0, 0
		return took
	}
	return min(max(took, low), high)
}
