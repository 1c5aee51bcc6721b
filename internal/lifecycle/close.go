package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"time"

	"neso/internal/infer"
)

// Flush stops every model from holding requests back for fuller batches.
func (m *Manager) Flush() {
	var schedulers []func()
	m.mu.RLock()
	for e := range m.all() {
		for v := range e.versions() {
			schedulers = append(schedulers, v.Scheduler.Flush)
		}
	}
	m.mu.RUnlock()
	for _, flush := range schedulers {
		flush()
	}
}

// Close refuses further requests, waits for those accepted, and unloads every
// model. If ctx ends first, what is still running is left to the process's exit.
func (m *Manager) Close(ctx context.Context) error {
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	m.Flush()

	drained := make(chan struct{})
	go func() {
		for !m.sealIfQuiet() {
			time.Sleep(recheckRoom)
		}
		m.endLife()
		m.tasks.Wait()
		m.mu.Lock()
		for e := range m.all() {
			m.withdraw(e)
		}
		m.mu.Unlock()
		m.tasks.Wait()
		close(drained)
	}()
	select {
	case <-drained:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("requests were still running: %w", ctx.Err())
	}
}

// sealIfQuiet waits for all models together, since any may yet call any other.
func (m *Manager) sealIfQuiet() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for e := range m.all() {
		if e.waiters > 0 || len(e.draining) > 0 || slices.ContainsFunc(slices.Collect(e.versions()), (*Version).busy) {
			return false
		}
	}
	m.sealed = true
	return true
}

func errClosed(name string) error {
	return infer.Errorf(infer.Unavailable, "Server exiting: model %s takes no more requests; retry on another server", infer.Quote(name))
}
