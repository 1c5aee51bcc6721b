package overload

import (
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

// surplusLife is how long a connection past the limit has for a health check or its refusal.
const surplusLife = 5 * time.Second

// Listen counts a TCP listener's connections from when they are accepted, so before
// any handshake. Those past the limit are Surplus.
func (l *Limits) Listen(socket net.Listener) net.Listener {
	return &listener{Listener: socket, limits: l, counted: true, lobby: lobby{size: l.lobbySize, life: surplusLife}}
}

// ListenAside is Listen for a port that must answer whatever the others hold. It
// keeps only its newest connections.
func (l *Limits) ListenAside(socket net.Listener) net.Listener {
	return &listener{Listener: socket, limits: l, lobby: lobby{size: l.lobbySize}}
}

// Surplus reports whether the connection with this local address is past the limit, and
// may have only health checks answered. The address is the mark that TLS and gRPC pass on.
func Surplus(local net.Addr) bool {
	_, surplus := local.(surplusAddr)
	return surplus
}

// Crowded reports whether a connection has found no room lately.
func (l *Limits) Crowded() bool {
	l.connections.mu.Lock()
	defer l.connections.mu.Unlock()
	return time.Since(l.connections.full) < l.ClientTimeout
}

// Drop closes the connection of a client that has been too slow.
func (l *Limits) Drop(local, remote net.Addr) {
	l.TimedOut()
	l.connections.mu.Lock()
	defer l.connections.mu.Unlock()
	for _, c := range l.connections.open {
		if c.RemoteAddr() == remote && c.LocalAddr() == local {
			_ = c.Close()
		}
	}
}

type listener struct {
	net.Listener
	limits  *Limits
	counted bool
	lobby   lobby
}

func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	socket, ok := conn.(*net.TCPConn)
	if err != nil || !ok || l.counted && l.limits.connections.add(socket, l.limits.MaxConnections) {
		return conn, err
	}
	return l.lobby.enter(socket), nil
}

// connections finds the closed ones by asking them. A wrapper could tell it, but gRPC
// sets socket options and saves buffers only for a plain *net.TCPConn.
type connections struct {
	mu   sync.Mutex
	open []seat // with some that have closed
	// Pruning is due at this length, and not allowed before this time.
	pruneAt    int
	pruneAfter time.Time
	full       time.Time // when one last found no room
}

type seat struct {
	*net.TCPConn
	raw syscall.RawConn
}

func (s seat) closed() bool { return s.raw.Control(func(uintptr) {}) != nil }

func (c *connections) add(socket *net.TCPConn, limit int) bool {
	raw, err := socket.SyscallConn()
	if err != nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.open) >= min(c.pruneAt, limit) {
		c.prune()
	}
	if len(c.open) >= limit {
		c.full = time.Now()
		return false
	}
	c.open = append(c.open, seat{socket, raw})
	return true
}

// prune takes a few percent of a processor at most, however fast connections come.
func (c *connections) prune() {
	const few, restPerSeat = 256, time.Microsecond
	now := time.Now()
	if len(c.open) > few && now.Before(c.pruneAfter) {
		return
	}
	c.open = slices.DeleteFunc(c.open, seat.closed)
	c.pruneAt, c.pruneAfter = 2*len(c.open)+few, now.Add(time.Duration(len(c.open))*restPerSeat)
}

func (c *connections) count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.prune()
	return len(c.open)
}

// A lobby holds a few connections. The oldest makes way for a new one, so that silent
// ones cannot keep a probe out.
type lobby struct {
	size int
	life time.Duration // 0 is unlimited

	mu     sync.Mutex
	guests []*guest
}

type guest struct {
	*net.TCPConn
	lobby  *lobby
	expiry *time.Timer // under the lobby's lock
}

type surplusAddr struct{ net.Addr }

func (l *lobby) enter(socket *net.TCPConn) *guest {
	g := &guest{TCPConn: socket, lobby: l}
	var oldest *guest
	l.mu.Lock()
	if l.guests = append(l.guests, g); len(l.guests) > l.size {
		oldest = l.guests[0]
	}
	if l.life > 0 {
		g.expiry = time.AfterFunc(l.life, func() { _ = g.Close() })
	}
	l.mu.Unlock()
	if oldest != nil {
		_ = oldest.Close()
	}
	return g
}

func (g *guest) LocalAddr() net.Addr { return surplusAddr{g.TCPConn.LocalAddr()} }

func (g *guest) Close() error {
	l := g.lobby
	l.mu.Lock()
	l.guests = slices.DeleteFunc(l.guests, func(other *guest) bool { return other == g })
	if g.expiry != nil {
		g.expiry.Stop()
	}
	l.mu.Unlock()
	return g.TCPConn.Close()
}
