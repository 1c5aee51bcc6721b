package dynamic

import (
	"fmt"
	"slices"
	"time"
)

// A setting is what an operator could fix in place of a latency target. A zero limit or timeout is none.
type setting struct {
	size, limit    int
	delay, timeout time.Duration
}

func (s setting) config() string {
	return fmt.Sprintf(`max_batch_size: %d dynamic_batching { max_queue_delay_microseconds: %d
		default_queue_policy { max_queue_size: %d default_timeout_microseconds: %d } }`,
		s.size, s.delay.Microseconds(), s.limit, s.timeout.Microseconds())
}

// timely works out what replay would count, fast enough for a search.
func (s setting) timely(model shape, load []time.Duration) (count int) {
	free := make([]time.Duration, model.instances)
	var next []func(int, time.Duration) time.Duration
	for i := range free {
		next = append(next, model.executions(i, load[len(load)-1]))
	}
	queue, soonest := make([]time.Duration, 0, len(load)), 0
	for now := time.Duration(0); len(load)+len(queue) > 0; {
		start, expiry := never, never
		if len(queue) > 0 {
			if start = max(now, free[soonest]); len(queue) < s.size {
				start = max(start, queue[0]+s.delay)
			}
			if s.timeout > 0 {
				expiry = queue[0] + s.timeout
			}
		}
		switch {
		case len(load) > 0 && load[0] < min(start, expiry):
			if now, load = load[0], load[1:]; s.limit == 0 || len(queue) < s.limit {
				queue = append(queue, now)
			}
		case expiry <= start:
			now, queue = expiry, queue[1:]
		default:
			rows := min(s.size, len(queue))
			now, free[soonest] = start, start+next[soonest](rows, start)
			for _, at := range queue[:rows] {
				if free[soonest]-at <= goal {
					count++
				}
			}
			queue, soonest = queue[rows:], slices.Index(free, slices.Min(free))
		}
	}
	return count
}

// neighbours differ from s by a step or two in one field.
func (s setting) neighbours() (near []setting) {
	for _, step := range []int{-2, -1, 1, 2} {
		size, limit, delay, timeout := s, s, s, s
		size.size = min(max(s.size+step, 1), mostRows)
		limit.limit = max(s.limit+step, 0)
		delay.delay = max(s.delay+time.Duration(step)*ms, 0)
		timeout.timeout = max(s.timeout+time.Duration(step)*ms, 0)
		near = append(near, size, limit, delay, timeout)
	}
	return near
}

// bestFixed searches with hindsight: a grid, and then uphill from its best. Unlike
// a target, the winner may answer any share of the requests late.
func bestFixed(model shape, load []time.Duration) (best setting, most int) {
	try := func(s setting) {
		if most == len(load) || s.timeout > 0 && s.delay >= s.timeout {
			return
		}
		if count := s.timely(model, load); count > most {
			best, most = s, count
		}
	}
	for _, size := range []int{1, 2, 4, 8, 12, 16, 20, 24, 32} {
		for _, delay := range []time.Duration{0, 2 * ms, 8 * ms, 19 * ms} {
			for timeout := time.Duration(0); timeout < goal; timeout += 5 * ms {
				try(setting{size: size, delay: delay, timeout: timeout})
			}
			for batches := range 3 {
				try(setting{size: size, delay: delay, limit: (batches + 1) * size * model.instances})
			}
		}
	}
	for from := (setting{}); from != best; {
		from = best
		for _, s := range from.neighbours() {
			try(s)
		}
	}
	return best, most
}
