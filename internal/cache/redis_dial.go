package cache

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"
)

// RedisOptions say where Redis is. A zero size or duration stands for its default.
type RedisOptions struct {
	Host           string
	Port           int
	User, Password string
	DB             int
	TLS            *tls.Config // nil for plain TCP

	PoolSize       int
	ConnectTimeout time.Duration
	// SocketTimeout bounds a silence, not a whole transfer.
	SocketTimeout time.Duration
	// WaitTimeout bounds the wait for one of the pool's connections.
	WaitTimeout time.Duration
	// TTL is how long an entry lasts after it is written.
	TTL time.Duration
}

func (o RedisOptions) withDefaults() RedisOptions {
	o.PoolSize = cmp.Or(o.PoolSize, 16)
	o.ConnectTimeout = cmp.Or(o.ConnectTimeout, time.Second)
	o.SocketTimeout = cmp.Or(o.SocketTimeout, 250*time.Millisecond)
	o.WaitTimeout = cmp.Or(o.WaitTimeout, 100*time.Millisecond)
	o.TTL = cmp.Or(o.TTL, 24*time.Hour)
	return o
}

func (o RedisOptions) address() string { return net.JoinHostPort(o.Host, strconv.Itoa(o.Port)) }

func (o RedisOptions) dial() (redis.Conn, error) {
	user := o.User
	if user == "default" {
		user = "" // which Redis before version 6 understands too
	}
	return redis.Dial("tcp", o.address(),
		redis.DialContextFunc(func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: o.ConnectTimeout}).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return patientConn{conn, o.SocketTimeout}, nil
		}),
		redis.DialUseTLS(o.TLS != nil), redis.DialTLSConfig(o.TLS),
		redis.DialUsername(user), redis.DialPassword(o.Password), redis.DialDatabase(o.DB))
}

// redact returns an error's text without the password. Redis repeats the start of the
// arguments of a command that it does not know.
func (o RedisOptions) redact(err error) string {
	text, _, _ := strings.Cut(err.Error(), ", with args beginning with")
	if o.Password != "" {
		text = strings.ReplaceAll(text, o.Password, "***")
	}
	return text
}

func isTimeout(err error) bool {
	cause, ok := errors.AsType[net.Error](err)
	return ok && cause.Timeout()
}

// A patientConn waits for as long as bytes keep moving, so that one limit suits
// entries of any size.
type patientConn struct {
	net.Conn
	silence time.Duration
}

func (c patientConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.silence)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

func (c patientConn) Write(p []byte) (written int, err error) {
	for {
		if err := c.SetWriteDeadline(time.Now().Add(c.silence)); err != nil {
			return written, err
		}
		n, err := c.Conn.Write(p[written:])
		if written += n; n == 0 || !isTimeout(err) {
			return written, err
		}
	}
}
