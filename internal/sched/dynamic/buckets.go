package dynamic

import (
	"time"

	"neso/internal/sched/batcher"
)

// passLimit bounds, in batches, the rows that one scan passes over under the lock.
const passLimit = 16

// scanPast is scan for a model with length buckets, whose requests arrive interleaved. It
// passes over those of other buckets. They keep their places, and every batch takes the
// first in the queue, so none is starved.
func (s *Scheduler) scanPast(now time.Duration) batcher.Scan {
	s.scanned, s.scannedRows = s.scanned[:0], s.scannedRows[:0]
	reach := s.policy.Reach()
	room, oldest := reach, now
	var passed []*entry
	passedRows := 0
	for s.queue.len() > 0 && room > 0 && passedRows < passLimit*reach {
		e := s.queue.first()
		joins := len(s.scanned) == 0 || s.matcher.Compatible(s.scanned[0].request, e.request)
		if joins && len(s.scanned) > 0 && e.rows > room {
			break
		}
		if joins {
			s.scanned, s.scannedRows = append(s.scanned, e), append(s.scannedRows, e.rows)
			room -= e.rows
		} else {
			passed, passedRows = append(passed, e), passedRows+e.rows
		}
		s.queue.lift()
		oldest = min(oldest, e.arrived)
	}
	// No instance is kept idle for this bucket while the others might fill a batch.
	stopped := s.queue.len() > 0 || passedRows >= s.policy.Smallest()
	for _, e := range passed {
		s.queue.restore(e)
	}
	return batcher.Scan{Rows: s.scannedRows, Waited: now - oldest, Stopped: stopped}
}
