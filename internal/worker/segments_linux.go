package worker

import (
	"fmt"
	"math/bits"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"neso/internal/tensor"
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
	inUse  bool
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
	o.copying.RLock()
	defer o.copying.RUnlock()
	if o.closed {
		return 0, os.ErrClosed
	}
	s, err := o.take(1 << bits.Len(uint(len(data)-1)))
	if err != nil {
		return 0, fmt.Errorf("cannot share %d bytes with the worker: %w", len(data), err)
	}
	copy(s.memory, data)
	o.lend(s)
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
	_ = unix.Munmap(s.memory)
}

func (o *outbox) take(size int) (*segment, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for i, s := range slices.Backward(o.idle) {
		if len(s.memory) == size {
			o.idle, o.idleBytes = slices.Delete(o.idle, i, i+1), o.idleBytes-size
			return s, nil
		}
	}
	file, memory, err := createSegment(size)
	if err != nil {
		return nil, err
	}
	o.lastID++
	s := &segment{id: o.lastID, memory: memory}
	o.all[s.id] = s
	o.socket.send(appendNumbers(nil, frameSegment, s.id, uint64(size)), file)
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
		_ = unix.Munmap(s.memory)
	}
	o.closed, o.all, o.idle = true, nil, nil
}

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
	in.forget(id)
	in.mu.Lock()
	defer in.mu.Unlock()
	in.all[id] = &segment{id: id, memory: memory}
	return nil
}

// lend points t at the start of a segment, until t is released.
func (in *inbox) lend(t *tensor.Tensor, id, size uint64) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	s := in.all[id]
	if s == nil || s.inUse || size > uint64(len(s.memory)) {
		return errMalformed
	}
	s.inUse = true
	t.Data, t.Block = s.memory[:size:size], tensor.NewBlock(tensor.Place{Memory: tensor.Shared}, func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		if s.inUse = false; in.all[id] == s {
			in.socket.send(appendNumbers(nil, frameRelease, id), nil)
		} else {
			_ = unix.Munmap(s.memory)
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
		_ = unix.Munmap(s.memory)
	}
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, s := range in.all {
		in.drop(s)
	}
}
