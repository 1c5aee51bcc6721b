package httpapi

import (
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func (l *lookout) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.conns)
}

func TestLookoutVisitsOnlyConnectionsThatRunRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l lookout
		want := func(count int, when string) {
			t.Helper()
			if time.Sleep(time.Second); l.count() != count {
				t.Errorf("%s, it watches %d connections, want %d", when, l.count(), count)
			}
		}
		conns := make([]*conn, 3)
		for i := range conns {
			socket, _ := net.Pipe()
			conns[i] = newConn(socket, nil)
			l.watch(conns[i])
		}
		want(3, "while all run")
		conns[0].enter(idle)
		conns[1].enter(sending)
		want(1, "after two answers")
		conns[2].abort()
		want(0, "after the third has closed")
		l.watch(conns[0])
		want(1, "after a new request")
		conns[0].enter(idle)
		want(0, "after its answer")
	})
}

func TestHangUpIsNoticedAfterAnIdleSpell(t *testing.T) {
	f, entered, release := held()
	s := start(t, f, Options{})
	c := s.dial()
	c.send(wire(postInfer, smallBody))
	<-entered
	release <- struct{}{}
	c.receive().want(t, 200, smallAnswer)
	for s.lookout.count() > 0 {
		time.Sleep(quickSweep)
	}
	c.send(wire(postInfer, smallBody))
	ctx := <-entered
	_ = c.Close()
	wantCancelled(ctx, t)
}
