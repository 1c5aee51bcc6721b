package dynamic

import (
	"container/heap"
	"time"

	"neso/internal/sched/batcher"
)

const never = batcher.Never

// demoted is added to an arrival number to put it behind all that lack it.
const demoted = 1 << 63

// A queue holds the waiting requests by turn and by expiry. Both are heaps, so
// that neither a long queue nor a priority level for every request is slow.
type queue struct {
	turns    nodeHeap // by level, then demotion, then arrival
	expiries nodeHeap // by deadline, then arrival
	returns  nodeHeap // those set aside, by when they get their places back
	arrivals uint64
	rows     int
	atLevel  map[uint64]int // counts the requests at levels that have a limit
}

func (q *queue) len() int { return len(q.turns) }

// first returns the request whose turn is next. The queue must not be empty.
func (q *queue) first() *entry { return q.turns[0].entry }

func (q *queue) full(a admission) bool { return a.limit > 0 && q.atLevel[a.level] >= a.limit }

func (q *queue) add(e *entry) {
	q.arrivals++
	q.rows += e.rows
	e.queued = true
	e.turn = node{major: e.level, minor: q.arrivals, entry: e}
	heap.Push(&q.turns, &e.turn)
	if e.timeout > 0 {
		e.expiry = node{major: uint64(e.arrived + e.timeout), minor: q.arrivals, entry: e}
		heap.Push(&q.expiries, &e.expiry)
	}
	if e.limit > 0 {
		if q.atLevel == nil {
			q.atLevel = map[uint64]int{}
		}
		q.atLevel[e.level]++
	}
}

// lift uncovers the second request by setting the first aside. The caller must
// restore or remove it before anything else uses the queue.
func (q *queue) lift()            { q.turns.remove(q.turns[0]) }
func (q *queue) restore(e *entry) { heap.Push(&q.turns, &e.turn) }

func (q *queue) remove(e *entry) {
	q.turns.remove(&e.turn)
	q.expiries.remove(&e.expiry)
	q.returns.remove(&e.comeback)
	q.rows -= e.rows
	e.queued = false
	if e.limit > 0 {
		if q.atLevel[e.level]--; q.atLevel[e.level] == 0 {
			delete(q.atLevel, e.level)
		}
	}
	if e.unwatch != nil {
		e.unwatch()
	}
}

func (q *queue) nextExpiry() time.Duration {
	if len(q.expiries) == 0 {
		return never
	}
	return time.Duration(q.expiries[0].major)
}

// expire applies the timeouts that have passed, and returns the requests that
// they removed.
func (q *queue) expire(now time.Duration) (rejected []*entry) {
	for q.nextExpiry() <= now {
		e := q.expiries[0].entry
		if !e.demote {
			q.remove(e)
			rejected = append(rejected, e)
			continue
		}
		q.expiries.remove(&e.expiry)
		e.turn.minor += demoted
		heap.Fix(&q.turns, e.turn.position-1)
	}
	return rejected
}

// A node is an entry's place in one heap.
type node struct {
	major, minor uint64
	position     int // from 1; 0 when in no heap
	entry        *entry
}

type nodeHeap []*node

func (h *nodeHeap) remove(n *node) {
	if n.position > 0 {
		heap.Remove(h, n.position-1)
	}
}

func (h *nodeHeap) Len() int { return len(*h) }

func (h *nodeHeap) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return a.major < b.major || a.major == b.major && a.minor < b.minor
}

func (h *nodeHeap) Swap(i, j int) {
	nodes := *h
	nodes[i], nodes[j] = nodes[j], nodes[i]
	nodes[i].position, nodes[j].position = i+1, j+1
}

func (h *nodeHeap) Push(x any) {
	n, _ := x.(*node)
	*h = append(*h, n)
	n.position = len(*h)
}

func (h *nodeHeap) Pop() any {
	last := len(*h) - 1
	n := (*h)[last]
	(*h)[last], n.position = nil, 0
	*h = (*h)[:last]
	return n
}
