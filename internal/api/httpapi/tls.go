package httpapi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"syscall"
	"time"
)

const (
	handshakeTimeout = 10 * time.Second
	// plainLinger lets a client that sent plain text finish, so that it hears why it failed.
	plainLinger = time.Second
)

// WithTLS returns a listener whose connections are encrypted, and can still be watched
// for a hang-up and closed by force. The listener must be a TCP one.
func WithTLS(listener net.Listener, config *tls.Config, log *slog.Logger) net.Listener {
	return tlsListener{listener, config, log}
}

type tlsListener struct {
	net.Listener
	config *tls.Config
	log    *slog.Logger
}

func (l tlsListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	secure := tls.Server(socket, l.config)
	c := &tlsConn{Conn: secure, socket: socket.(tcpSocket)}
	c.handshake = sync.OnceValue(func() error {
		err := c.shakeHands(secure)
		if err != nil {
			l.log.Debug("TLS handshake failed", "client", socket.RemoteAddr(), "error", err)
		}
		return err
	})
	return c, nil
}

type tcpSocket interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
}

// A tlsConn shakes hands at its first read or write.
type tlsConn struct {
	net.Conn  // a *tls.Conn
	socket    tcpSocket
	handshake func() error
}

func (c *tlsConn) shakeHands(secure *tls.Conn) error {
	ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
	defer cancel()
	err := secure.HandshakeContext(ctx)
	if header, ok := errors.AsType[tls.RecordHeaderError](err); ok && header.Conn != nil {
		body := errorBody("this port speaks TLS; begin the address with https://")
		_ = c.socket.SetDeadline(time.Now().Add(plainLinger))
		_, _ = fmt.Fprintf(c.socket, "HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s", jsonType, len(body), body)
		_ = c.socket.CloseWrite()
		_, _ = io.Copy(io.Discard, c.socket)
	}
	return err
}

func (c *tlsConn) Read(p []byte) (int, error) {
	if c.handshake() != nil {
		return 0, io.EOF // there was no request, and so there is nothing to answer
	}
	return c.Conn.Read(p)
}

func (c *tlsConn) Write(p []byte) (int, error) {
	if err := c.handshake(); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

// NetConn returns the socket, as that of a tls.Conn does.
func (c *tlsConn) NetConn() net.Conn { return c.socket }

// SyscallConn is for polling only. A hang-up shows on the socket as it does without TLS.
// Bytes that are already decrypted do not, which costs a spinner one wasted wait.
func (c *tlsConn) SyscallConn() (syscall.RawConn, error) { return c.socket.SyscallConn() }

// CloseWrite ends both the TLS stream and the TCP one.
func (c *tlsConn) CloseWrite() error {
	return errors.Join(c.Conn.(*tls.Conn).CloseWrite(), c.socket.CloseWrite())
}

// Close sends no farewell: that could wait for a client that is not reading, and the
// watcher closes connections under its lock.
func (c *tlsConn) Close() error { return c.socket.Close() }
