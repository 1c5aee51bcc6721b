package grpcapi

import (
	"net"
	"sync"
)

// A sharedListener lets one server after another accept from a socket. Each closes
// its view when it stops, and the socket stays open.
type sharedListener struct {
	socket   net.Listener
	arrivals chan arrival
	closed   chan struct{}
	close    func()
}

type arrival struct {
	conn net.Conn
	err  error
}

func share(socket net.Listener) *sharedListener {
	l := &sharedListener{socket: socket, arrivals: make(chan arrival), closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() {
		close(l.closed)
		_ = socket.Close()
	})
	go l.accept()
	return l
}

// accept passes errors on too: gRPC knows which to wait out.
func (l *sharedListener) accept() {
	for {
		conn, err := l.socket.Accept()
		select {
		case l.arrivals <- arrival{conn, err}:
		case <-l.closed:
			if err == nil {
				_ = conn.Close()
			}
			return
		}
	}
}

func (l *sharedListener) view() net.Listener {
	return &listenerView{shared: l, closed: make(chan struct{})}
}

type listenerView struct {
	shared  *sharedListener
	closed  chan struct{}
	closing sync.Once
}

func (v *listenerView) Accept() (net.Conn, error) {
	select {
	case a := <-v.shared.arrivals:
		return a.conn, a.err
	case <-v.closed:
		return nil, net.ErrClosed
	}
}

func (v *listenerView) Close() error {
	v.closing.Do(func() { close(v.closed) })
	return nil
}

func (v *listenerView) Addr() net.Addr { return v.shared.socket.Addr() }
