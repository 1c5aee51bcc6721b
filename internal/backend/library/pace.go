package library

import (
	"context"
	"sync/atomic"

	"neso/internal/worker"
)

// paceMethod does nothing. Its return shows that the server has read all that came before.
const paceMethod = "pace"

// paceEvery is about a megabyte of metric updates.
const paceEvery = 8192

// A pacer bounds the reports that wait in the worker. Sending one never blocks, and a
// library can make them faster than the server reads them.
type pacer struct {
	link *worker.Link
	sent atomic.Uint64
}

// keepPace follows each such report, and may wait for the server.
func (p *pacer) keepPace() {
	if p.sent.Add(1)%paceEvery == 0 {
		_ = p.link.Call(context.Background(), paceMethod, nil, nil) // nothing piles up on a link that has ended
	}
}
