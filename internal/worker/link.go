package worker

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// A Link is one end of the protocol. Both ends are alike: each may send requests
// and make calls, and serves those of the other.
type Link struct {
	socket *socket
	outbox outbox
	inbox  inbox
	// deliver gets the other side's requests, on the reader's goroutine.
	deliver func(*delivery)
	methods Methods
	layouts map[string]*layout // the reader's alone

	life    context.Context // ends, with the cause, once the link has
	endLife context.CancelCauseFunc
	// lastHeard is when either side last made progress, as a time.Duration since born.
	lastHeard atomic.Int64
	born      time.Time
	owed      atomic.Int32 // streams and calls in which the other side waits for us

	mu       sync.Mutex // never held while a sink or a method runs
	lastID   uint64
	asked    map[uint64]*asked        // our requests that await their final response
	batches  map[uint64]*batch        // ours, while they execute or have such requests
	serving  map[uint64]*served       // theirs
	awaiting map[uint64]chan returned // our calls
	answered bool                     // the other side has finished a batch
	longest  time.Duration            // of those batches
	ended    error
}

func newLink(file *os.File, deliver func(*delivery), methods Methods) *Link {
	s := newSocket(file)
	l := &Link{
		socket: s, deliver: deliver, methods: methods, born: time.Now(), layouts: map[string]*layout{},
		outbox: outbox{socket: s, all: map[uint64]*segment{}}, inbox: inbox{socket: s, all: map[uint64]*segment{}},
		asked: map[uint64]*asked{}, batches: map[uint64]*batch{}, serving: map[uint64]*served{}, awaiting: map[uint64]chan returned{},
	}
	l.life, l.endLife = context.WithCancelCause(context.Background())
	return l
}

// read handles frames until the socket ends or one is malformed. end must follow.
func (l *Link) read() error {
	for {
		kind, body, err := l.socket.receive()
		if err == nil {
			err = l.handle(kind, body)
		}
		if err != nil {
			return err
		}
	}
}

func (l *Link) handle(kind frameKind, body []byte) error {
	c := &cursor{rest: body}
	switch kind {
	case frameRequests:
		return l.receiveRequests(c)
	case frameResponse:
		return l.receiveResponse(c)
	case frameCall:
		return l.receiveCall(body)
	case frameReturn:
		return l.receiveReturn(body)
	default:
	}

	id := c.uint64()
	if c.short {
		return errMalformed
	}
	switch kind {
	case frameDone:
		l.receiveDone(id)
	case frameActivity:
		l.receiveActivity(id, c)
	case frameComputed:
		l.receiveComputed(id, c)
	case frameCancel, frameCredit:
		l.receiveControl(kind, id)
	case frameSegment:
		return l.inbox.add(id, c.uint64(), l.socket.takeAttachment())
	case frameDeviceSegment:
		return l.inbox.addOnDevice(id, c, l.socket.takeAttachment())
	case frameRelease:
		l.outbox.release(id)
	case frameRetire:
		l.outbox.retire(id)
	default:
		l.inbox.forget(id)
	}
	return nil
}

func (l *Link) now() time.Duration { return time.Since(l.born) }
func (l *Link) progress()          { l.lastHeard.Store(int64(l.now())) }

func (l *Link) nextID() uint64 {
	l.lastID++
	return l.lastID
}

// end fails all that is outstanding with cause. It runs on the reader's goroutine.
func (l *Link) end(cause error) {
	l.mu.Lock()
	l.ended = cause
	outstanding, batches, serving := l.asked, l.batches, l.serving
	l.asked, l.batches, l.serving = nil, nil, nil
	l.mu.Unlock()

	l.socket.close()
	l.outbox.close()
	l.inbox.close()
	l.endLife(cause)
	for _, a := range outstanding {
		a.fail(cause)
	}
	for _, b := range batches {
		b.finish()
	}
	for _, s := range serving {
		s.cancel()
	}
}

// buffers holds frames while they are built.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

func recycle(buffer *[]byte, used []byte) {
	if cap(used) <= 4<<20 {
		*buffer = used[:0]
		buffers.Put(buffer)
	}
}
