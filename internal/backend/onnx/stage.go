package onnx

import (
	"sync"
	"sync/atomic"

	"neso/internal/backend"
	"neso/internal/native/libc"
	"neso/internal/native/ort"
)

// What a session holds besides weights, as measured.
const (
	bytesPerSession = 96 << 10
	bytesPerNode    = 3 << 10
	// firstArena is what the arena takes for the first run, unless that needs more.
	firstArena = 1 << 20
)

func sessionOverhead(operators map[string]int) int64 {
	overhead := int64(bytesPerSession)
	for _, nodes := range operators {
		overhead += int64(nodes) * bytesPerNode
	}
	return overhead
}

// A stage is a session, for as long as it is the one that a model runs. Sessions
// may be run concurrently, so all instances use it, and the weights exist once.
type stage struct {
	session *ort.Session
	users   sync.WaitGroup

	atRest backend.Memory
	// packed is the part of the arena that atRest already counts.
	packed int64
	// working is the rest of the arena, unless a run has ended since it was read.
	working atomic.Int64
	stale   atomic.Bool
}

func newStage(session *ort.Session, atRest backend.Memory) *stage {
	return &stage{session: session, atRest: atRest, packed: session.Arena().Used}
}

func (s *stage) memory() backend.Memory {
	if s.stale.Swap(false) {
		arena := s.session.Arena()
		// What has never been lent out has never been touched, and takes no memory.
		s.working.Store(max(0, min(arena.Held, arena.Peak)-s.packed))
	}
	return backend.Memory{Mapped: s.atRest.Mapped, Private: s.atRest.Private + s.working.Load()}
}

// close waits for the users that the stage still has. It must get no new ones.
func (s *stage) close() {
	s.users.Wait()
	s.session.Close()
	libc.TrimHeapSoon()
}
