package cache

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gomodule/redigo/redis"
)

const (
	// retryAfter is the least time between two attempts to reach a Redis that is down.
	retryAfter = time.Second
	// maxUnwritten bounds the answers that wait to be written, and so the size of one.
	// It is half of what Redis takes in a value.
	maxUnwritten = 256 << 20
	// writeOverhead is counted for each of them, for its goroutine.
	writeOverhead = 16 << 10
)

// remote keeps answers in Redis. Whatever goes wrong is a miss. Once Redis has failed
// to answer, no request waits for it again until a probe gets through.
type remote struct {
	opts RedisOptions
	pool *redis.Pool
	log  *slog.Logger

	unwritten  atomic.Int64
	background sync.WaitGroup

	outage, busy, unreadable, unwritable trouble

	mu        sync.Mutex
	down      bool
	announced bool // the outage is in the log, so its end belongs there too
	probing   bool
	closed    bool      // nothing more joins background
	lastBreak time.Time // connections that have been idle since before this are suspect
}

func newRemote(opts RedisOptions, log *slog.Logger) *remote {
	r := &remote{opts: opts.withDefaults(), probing: true}
	r.log = log.With("redis", r.opts.address())
	r.pool = &redis.Pool{
		MaxIdle: r.opts.PoolSize, MaxActive: r.opts.PoolSize, Wait: true,
		Dial: r.opts.dial, TestOnBorrow: r.checkIdle,
	}
	r.background.Go(r.probe) // so that a wrong address or password shows at the start
	return r
}

func (r *remote) close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.background.Wait()
	_ = r.pool.Close() // it only closes sockets
}

func (r *remote) get(k key) *answer {
	if !r.usable() {
		return nil
	}
	data, err := redis.Bytes(r.do("GET", k.name()))
	refusal, _ := errors.AsType[redis.Error](err)
	switch {
	case err == nil:
		var a *answer
		if a, err = decode(k, data); err == nil {
			return a
		}
	case errors.Is(err, redis.ErrNil):
		return nil
	case !strings.HasPrefix(string(refusal), "WRONGTYPE"):
		r.failed(err)
		return nil
	}
	if r.unreadable.isNew() {
		r.log.Warn("an entry in the response cache cannot be read, and will be replaced", "key", k.name(), "error", err)
	}
	return nil
}

func (r *remote) put(k key, a *answer, done func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down || r.closed {
		done()
		return
	}
	size := a.size() + writeOverhead
	if r.unwritten.Add(size) > maxUnwritten {
		r.unwritten.Add(-size)
		r.notWritten(errors.New("over 256 MiB would be waiting to be written"))
		done()
		return
	}
	r.background.Go(func() {
		defer done()
		defer r.unwritten.Add(-size)
		data, err := encode(k, a)
		if err != nil {
			r.notWritten(err)
			return
		}
		_, err = r.do("SET", k.name(), data, "PX", r.opts.TTL.Milliseconds())
		if _, refused := errors.AsType[redis.Error](err); refused {
			r.notWritten(err) // a full or read-only Redis still has hits to give
		} else if err != nil {
			r.failed(err)
		}
	})
}

func (r *remote) notWritten(err error) {
	if r.unwritable.isNew() {
		r.log.Warn("a response was not written to the cache", "error", r.opts.redact(err))
	}
}

var errBusy = errors.New("no connection became free in time")

// do runs a command. It tries a second time if the connection turns out to be closed,
// as an idle one is by a restart or by Redis's own timeout.
func (r *remote) do(command string, args ...any) (reply any, err error) {
	for range 2 {
		var conn redis.Conn
		if conn, err = r.borrow(); err != nil {
			return nil, err
		}
		reply, err = conn.Do(command, args...)
		broken := conn.Err() != nil
		_ = conn.Close() // it goes back to the pool
		if !broken || isTimeout(err) {
			break
		}
		r.mu.Lock()
		r.lastBreak = time.Now()
		r.mu.Unlock()
	}
	return reply, err
}

func (r *remote) borrow() (redis.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), r.opts.WaitTimeout)
	defer cancel()
	conn, err := r.pool.GetContext(ctx)
	if err != nil && err == ctx.Err() { //nolint:errorlint // a dial that times out claims to be this error too
		return nil, errBusy
	}
	return conn, err
}

func (r *remote) checkIdle(_ redis.Conn, since time.Time) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if since.Before(r.lastBreak) {
		return errors.New("another connection has broken since this one was used")
	}
	return nil
}

// usable reports whether Redis is worth asking, and starts a probe if one is due.
func (r *remote) usable() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down && !r.probing && !r.closed && time.Since(r.lastBreak) >= retryAfter {
		r.probing = true
		r.background.Go(r.probe)
	}
	return !r.down && !r.closed
}

// probe reads an entry that nobody writes. A PING would pass where reads are refused,
// and be refused to a user who may only read and write entries.
func (r *remote) probe() {
	_, err := r.do("GET", key{}.name())
	if err != nil {
		r.failed(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.probing = false; err == nil {
		if r.announced {
			r.log.Info("the response cache answers again")
		}
		r.down, r.announced = false, false
	}
}

func (r *remote) failed(err error) {
	if errors.Is(err, errBusy) {
		if r.busy.isNew() {
			r.log.Warn("requests are passing the response cache by, as all its connections are in use; raise --cache-config redis,pool_size", "pool_size", r.opts.PoolSize)
		}
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down, r.lastBreak = true, time.Now()
	if r.outage.isNew() {
		r.announced = true
		r.log.Warn("the response cache does not answer, so models compute every request until it does; check Redis and --cache-config", "error", r.opts.redact(err))
	}
}
