package memory

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Large is the size from which an allocation is checked. Smaller ones are checked
// each time that they add up to it.
const Large = 16 << 20

// leastMargin is what any allocation must leave, unless the supply is tiny.
const leastMargin = 64 << 20

// A Guard admits allocations while the supply lasts. Linux grants memory that it
// does not have, and kills the process when the pages are touched; a refusal here
// fails one request.
type Guard struct {
	root      fs.FS
	unchecked atomic.Int64
	shortages atomic.Uint64
	refusal   atomic.Pointer[Shortage]

	mu sync.Mutex
	// granted are large blocks that the supply may not show yet, as their pages are untouched.
	granted   []block
	collected time.Time
}

type block struct{ address, size uintptr }

// Process guards this process.
var Process = NewGuard(os.DirFS("/"))

// NewGuard reads the supply from a file system's root.
func NewGuard(root fs.FS) *Guard { return &Guard{root: root} }

// A Shortage is a refused allocation.
type Shortage struct{ Wanted, Spare int64 }

func (s *Shortage) Error() string {
	return fmt.Sprintf("it asked for %d MiB, and the server can spare %d", s.Wanted>>20, s.Spare>>20)
}

// Allocate calls allocate, which returns the block's address, or else fails with a *Shortage.
func (g *Guard) Allocate(size int64, allocate func() uintptr) error {
	if size < Large && g.unchecked.Add(size) < Large {
		allocate()
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.check(max(size, Large)); err != nil {
		return err
	}
	g.unchecked.Store(0)
	if fresh := (block{allocate(), uintptr(size)}); size >= Large && fresh.address != 0 {
		g.granted = append(slices.DeleteFunc(g.granted, fresh.overlaps), fresh)
	}
	return nil
}

// Check is Allocate for a block that someone else will make and fill at once.
func (g *Guard) Check(size int64) error {
	if size < Large {
		return nil
	}
	return g.Allocate(size, func() uintptr { return 0 })
}

// Grow is slices.Grow, for a buffer whose size a model or a request decides.
func (g *Guard) Grow(buffer []byte, more int) ([]byte, error) {
	if more < Large || more <= cap(buffer)-len(buffer) {
		return slices.Grow(buffer, more), nil
	}
	err := g.Allocate(int64(len(buffer)+more), func() uintptr {
		buffer = slices.Grow(buffer, more)
		// Its pages are touched already. Go never unmaps them, so once they were
		// freed they would pass for untouched for good.
		return 0
	})
	return buffer, err
}

// Shortages counts refusals, and grants of much of the last memory. Whoever keeps
// blocks for later should return them when it rises.
func (g *Guard) Shortages() uint64 { return g.shortages.Load() }

// LastRefusal is for callers that a library stands between. It is nil before the first.
func (g *Guard) LastRefusal() *Shortage { return g.refusal.Load() }

func (g *Guard) check(size int64) error {
	spare, total := g.spare(size)
	if size > spare && g.collect(size-spare) {
		spare, total = g.spare(size)
	}
	if size > spare {
		refusal := &Shortage{size, max(spare, 0)}
		g.refusal.Store(refusal)
		g.shortages.Add(1)
		return refusal
	}
	if size >= total/16 && spare-size < total/4 {
		g.shortages.Add(1)
	}
	return nil
}

// spare is what the supply has beyond the margin that an allocation must leave.
func (g *Guard) spare(size int64) (spare, total int64) {
	supply := Read(g.root)
	spare = supply.Spare - min(max(size, leastMargin), supply.Total/16)
	if spare-size-g.grantedSize() < supply.Total/4 {
		spare -= g.untouched()
	}
	return spare, supply.Total
}

// grantedSize is a quick upper bound of untouched.
func (g *Guard) grantedSize() (total int64) {
	for _, b := range g.granted {
		total += int64(b.size)
	}
	return total
}

// untouched also forgets the blocks that have been filled or freed.
func (g *Guard) untouched() (total int64) {
	g.granted = slices.DeleteFunc(g.granted, func(b block) bool {
		absent := b.absentBytes()
		total += absent
		return absent == 0
	})
	return total
}

func (b block) overlaps(other block) bool {
	return b.address < other.address+other.size && other.address < b.address+b.size
}
