package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

// A shedder's BeginDrain ends some work, so it has a gentler way to send clients elsewhere.
type shedder interface{ Shed() }

// An idleCloser can send a client elsewhere only in a response, which an idle one does not get.
type idleCloser interface{ CloseIdle() }

// delayDrain goes on serving for DrainDelay, while it is unready and sends clients elsewhere.
//
// A sleep before the signal is not enough. It lets a load balancer stop making connections,
// but those that are kept alive stay here, and would be refused at their next request.
func (s *server) delayDrain() {
	if s.DrainDelay == 0 {
		return
	}
	s.Log.Info("sending clients away", "delay", s.DrainDelay.String())
	s.engine.BeginDrain()
	for _, service := range s.services {
		if gentle, ok := service.(shedder); ok {
			gentle.Shed()
		} else {
			service.BeginDrain()
		}
	}
	closeAll(s.sharedPorts)
	time.Sleep(s.DrainDelay)
	for _, service := range s.services {
		if closer, ok := service.(idleCloser); ok {
			closer.CloseIdle()
		}
	}
}

// drain closes the engine before the ports, so that probes see the server live and
// not ready for as long as accepted work runs.
func (s *server) drain(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	// Even an idle engine needs a moment to unload.
	timeout := max(s.ExitTimeout, windDown)
	deadline := time.Now().Add(timeout)
	work, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	s.engine.BeginDrain()
	for _, service := range s.services {
		service.BeginDrain()
	}
	// The kernel would go on giving these their share of the port's new connections.
	closeAll(s.sharedPorts)
	err := await(work, s.engine.Close)

	// The last replies may still be on their way out, even if the time is up.
	replies, cancel := context.WithTimeout(ctx, max(time.Until(deadline), windDown))
	defer cancel()
	var closing errgroup.Group
	for _, service := range s.services {
		closing.Go(func() error { return await(replies, service.Shutdown) })
	}
	err = cmp.Or(err, closing.Wait())

	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("accepted requests or sequences did not finish in %v; raise --exit-timeout-secs to give them longer", timeout)
	}
	return err
}

// windDown is how long work that has been told to stop gets to do so. Native code
// may not listen, and the process does not wait for it.
const windDown = time.Second

// await calls f, and gives up on it if it is still running windDown after ctx ends.
func await(ctx context.Context, f func(context.Context) error) error {
	done := make(chan error, 1)
	go func() { done <- f(ctx) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(windDown):
		return ctx.Err()
	}
}
