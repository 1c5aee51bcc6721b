package cuda

import (
	"cmp"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sync/errgroup"
)

const (
	// chunkSize hides a transfer's latency, and keeps a lane's buffers in the processor's cache.
	chunkSize = 2 << 20
	// ringSize buffers let a lane fill one while the card reads the other.
	ringSize  = 2
	ringBytes = ringSize * chunkSize
	// maxLanes threads copy, as one is several times slower than the bus.
	maxLanes = 12
	// minLaneBytes pay for pinning a lane's buffers.
	minLaneBytes = 32 << 20
)

// Upload copies weights from the host, usually from a mapping, and returns when they
// are on d. A card reads only pinned memory at the bus's rate, so they pass through
// rings of pinned buffers, which threads fill while the card drains them. Give it all of
// a model's weights at once.
func (d *Device) Upload(parts ...Copy) error {
	work := &upload{}
	total := 0
	for _, part := range parts {
		for at := 0; at < len(part.From); at += chunkSize {
			end := min(at+chunkSize, len(part.From))
			work.chunks = append(work.chunks, Copy{To: part.To[at:end], From: part.From[at:end]})
		}
		total += len(part.From)
	}
	if total == 0 {
		return nil
	}
	lanes := lanesFor(total)
	pinned, err := staging.take(d, lanes*ringBytes)
	if err != nil {
		return err
	}
	defer staging.release()
	var group errgroup.Group
	for i := range lanes {
		group.Go(func() error {
			return d.do("uploading", func() result { return work.lane(pinned[i*ringBytes:]) })
		})
	}
	return group.Wait()
}

// PrepareUpload makes d's context and pins the buffers for an Upload of size bytes, which
// otherwise does both itself. Call it beside other work. Any failure is left to Upload.
func (d *Device) PrepareUpload(size int) {
	if _, err := staging.take(d, lanesFor(size)*ringBytes); err == nil {
		staging.release()
	}
}

func lanesFor(size int) int { return max(1, min(maxLanes, runtime.GOMAXPROCS(0), size/minLaneBytes)) }

// A stagingArea is the pinned memory of uploads. Pinning is slower than copying, so it is
// kept, and uploads take turns: one already uses all of the host's bandwidth.
type stagingArea struct {
	mu     sync.Mutex
	memory []byte
}

var staging stagingArea

func (s *stagingArea) take(d *Device, size int) ([]byte, error) {
	s.mu.Lock()
	if len(s.memory) >= size {
		return s.memory, nil
	}
	err := d.do("pinning host memory", func() (code result) {
		if s.memory != nil {
			freePinned(s.memory)
		}
		s.memory, code = allocPinned(size)
		return code
	})
	if err != nil {
		s.mu.Unlock()
		return nil, err
	}
	return s.memory, nil
}

func (s *stagingArea) release() { s.mu.Unlock() }

type upload struct {
	chunks []Copy
	// Lanes take chunks in order, so that a cold file is read from front to back.
	next atomic.Int64
}

func (u *upload) lane(ring []byte) (code result) {
	var drained [ringSize]uintptr
	for i := range drained {
		if code = driver.eventCreate(&drained[i], eventDisableTiming); code != 0 {
			return code
		}
		defer driver.eventDestroy(drained[i])
	}
	for slot := 0; code == 0; slot = (slot + 1) % ringSize {
		index := int(u.next.Add(1)) - 1
		if index >= len(u.chunks) {
			break
		}
		// An event that was never recorded counts as complete.
		if code = driver.eventWait(drained[slot]); code != 0 {
			break
		}
		chunk, buffer := u.chunks[index], ring[slot*chunkSize:]
		size := copy(buffer, chunk.From)
		code = cmp.Or(
			driver.toDevice(PointerTo(chunk.To), unsafe.Pointer(unsafe.SliceData(buffer)), uint64(size), streamPerThread),
			driver.eventRecord(drained[slot], streamPerThread))
	}
	return cmp.Or(code, driver.streamWait(streamPerThread))
}
