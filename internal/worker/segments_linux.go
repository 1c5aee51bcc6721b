package worker

import (
	"fmt"
	"math/bits"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"neso/internal/gpu"
	"neso/internal/native/cuda"
)

const (
	// maxIdleBytes of segments are kept for reuse, since fresh pages cost more than the copy.
	maxIdleBytes = 128 << 20
	// maxLent segments stay mapped here while the other side has them. A model may keep
	// its inputs for ever, and the kernel limits a process's mappings.
	maxLent = 512
)

type segment struct {
	id     uint64
	memory []byte
	shared *cuda.Shared // nil on the host
	inUse  bool
}

// card is nil on the host.
func (s *segment) card() *gpu.Device {
	if s.shared == nil {
		return nil
	}
	return s.shared.Device
}

func (s *segment) unmap() {
	if s.shared == nil {
		_ = unix.Munmap(s.memory)
	} else {
		_ = s.shared.Close()
	}
}

// An outbox holds the segments in which one side sends large tensors.
type outbox struct {
	socket *socket
	// copying is read-locked during a put, so that close does not unmap under it.
	copying sync.RWMutex
	closed  bool

	mu        sync.Mutex
	lastID    uint64
	all       map[uint64]*segment // those that are mapped
	idle      []*segment          // least recently used first
	idleBytes int
}

// put copies data into a segment that the other side knows of.
func (o *outbox) put(data []byte) (uint64, error) {
	return o.fill(nil, len(data), func(memory []byte) error { copy(memory, data); return nil })
}

// fill lends a segment of at least size bytes, on a card or else on the host, once write has run.
func (o *outbox) fill(card *gpu.Device, size int, write func(memory []byte) error) (uint64, error) {
	o.copying.RLock()
	defer o.copying.RUnlock()
	if o.closed {
		return 0, os.ErrClosed
	}
	s, err := o.take(card, 1<<bits.Len(uint(size-1)))
	if err != nil {
		return 0, fmt.Errorf("cannot share %d bytes with the worker: %w", size, err)
	}
	err = write(s.memory)
	if o.lend(s); err != nil {
		o.release(s.id)
		return 0, err
	}
	return s.id, nil
}

// lend follows the copy, so that no frame can unmap a segment during it.
func (o *outbox) lend(s *segment) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.all)-len(o.idle) > maxLent {
		for _, lent := range o.all {
			if lent.inUse {
				o.drop(lent)
			}
		}
	}
	s.inUse = true
}

func (o *outbox) drop(s *segment) {
	delete(o.all, s.id)
	s.unmap()
}

func (o *outbox) take(card *gpu.Device, size int) (*segment, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for i, s := range slices.Backward(o.idle) {
		if len(s.memory) == size && s.card() == card {
			o.idle, o.idleBytes = slices.Delete(o.idle, i, i+1), o.idleBytes-size
			return s, nil
		}
	}
	s := &segment{id: o.lastID + 1}
	var announcement []byte
	var file *os.File
	var err error
	if card == nil {
		file, s.memory, err = createSegment(size)
		announcement = appendNumbers(nil, frameSegment, s.id, uint64(size))
	} else {
		file, announcement, err = s.createOn(card, size)
	}
	if err != nil {
		return nil, err
	}
	o.lastID, o.all[s.id] = s.id, s
	o.socket.send(announcement, file)
	return s, nil
}

func createSegment(size int) (_ *os.File, memory []byte, err error) {
	fd, err := unix.MemfdCreate("neso-tensor", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, nil, err
	}
	if err = unix.Ftruncate(fd, int64(size)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)
	}
	if err == nil {
		memory, err = unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, nil, err
	}
	return os.NewFile(uintptr(fd), "segment"), memory, nil
}

// release takes a segment back. One that is no longer mapped here cannot be used again.
func (o *outbox) release(id uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	s := o.all[id]
	if s == nil && id != 0 && id <= o.lastID {
		o.socket.send(appendNumbers(nil, frameForget, id), nil)
	}
	if s == nil || !s.inUse {
		return
	}
	o.idle, o.idleBytes, s.inUse = append(o.idle, s), o.idleBytes+len(s.memory), false
	for o.idleBytes > maxIdleBytes {
		oldest := o.idle[0]
		o.idle, o.idleBytes = slices.Delete(o.idle, 0, 1), o.idleBytes-len(oldest.memory)
		o.drop(oldest)
		o.socket.send(appendNumbers(nil, frameForget, oldest.id), nil)
	}
}

// retire gives up a segment that a process forked by the other side may still read.
func (o *outbox) retire(id uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if s := o.all[id]; s != nil && s.inUse {
		o.drop(s)
	}
}

func (o *outbox) close() {
	o.copying.Lock()
	defer o.copying.Unlock()
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, s := range o.all {
		s.unmap()
	}
	o.closed, o.all, o.idle = true, nil, nil
}
