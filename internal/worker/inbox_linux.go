package worker

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"neso/internal/gpu"
	"neso/internal/tensor"
)

// An inbox holds the other side's segments. One stays mapped while a tensor uses
// it, even after that side has died.
type inbox struct {
	socket *socket
	mu     sync.Mutex
	all    map[uint64]*segment
}

// add maps a segment, and closes its file. Without the seal, the other side could
// shrink it, and reading it would then kill this process.
func (in *inbox) add(id, size uint64, file *os.File) error {
	if file == nil {
		return errMalformed
	}
	defer file.Close()
	seals, sealErr := unix.FcntlInt(file.Fd(), unix.F_GET_SEALS, 0)
	info, statErr := file.Stat()
	if sealErr != nil || statErr != nil || seals&unix.F_SEAL_SHRINK == 0 || size > uint64(info.Size()) {
		return errMalformed
	}
	memory, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	in.insert(&segment{id: id, memory: memory})
	return nil
}

func (in *inbox) insert(s *segment) {
	in.forget(s.id)
	in.mu.Lock()
	defer in.mu.Unlock()
	in.all[s.id] = s
}

// lend points t at the start of a segment, until t is released.
func (in *inbox) lend(t *tensor.Tensor, id, size uint64) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	s := in.all[id]
	if s == nil || s.inUse || size > uint64(len(s.memory)) {
		return errMalformed
	}
	place := tensor.Place{Memory: tensor.Shared}
	if s.shared != nil {
		if t.Type == tensor.Bytes { // whose check would read it
			return errMalformed
		}
		place = gpu.PlaceOf(s.card())
	}
	s.inUse = true
	t.Data, t.Block = s.memory[:size:size], tensor.NewBlock(place, func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		if s.inUse = false; in.all[id] == s {
			in.socket.send(appendNumbers(nil, frameRelease, id), nil)
		} else {
			s.unmap()
		}
	})
	return nil
}

func (in *inbox) forget(id uint64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if s := in.all[id]; s != nil {
		in.drop(s)
	}
}

func (in *inbox) drop(s *segment) {
	delete(in.all, s.id)
	if !s.inUse {
		s.unmap()
	}
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, s := range in.all {
		in.drop(s)
	}
}
