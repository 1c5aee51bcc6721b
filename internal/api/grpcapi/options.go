package grpcapi

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"math"
	"regexp"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"neso/internal/access"
	"neso/internal/api"
	"neso/internal/overload"
	"neso/internal/shm"
)

// Options configure a Server. The zero value accepts every client that Triton's
// defaults accept.
type Options struct {
	// Log is told of panics. Nil means slog.Default.
	Log *slog.Logger
	// MaxMessageSize bounds a request, once decompressed and once decoded. Zero
	// means 2 GiB. Replies are not bound by it.
	MaxMessageSize int
	// Limits are shared with the other listeners. Nil means limits of its own, at their defaults.
	Limits *overload.Limits
	// StreamBufferSize is what a stream may hold in requests and unsent replies before
	// it is no longer read. Zero means 128 MiB.
	StreamBufferSize int64
	// SharedMemory is nil unless clients may register regions.
	SharedMemory *shm.Registry

	Settings api.Settings
	// ForwardHeaders, if set, matches the names of the metadata that become parameters.
	ForwardHeaders *regexp.Regexp

	// Compression applies to inference replies, for the clients that accept gzip or deflate.
	Compression Compression

	// TLS, if set, encrypts every connection.
	TLS *tls.Config
	// Access, if set, checks each call's key and restricted headers.
	Access *access.Gate

	// KeepaliveTime is how long a connection may be silent before the server
	// pings it. Zero means 2 hours, and the least is a second.
	KeepaliveTime time.Duration
	// KeepaliveTimeout is how long the server waits for the answer to its ping
	// before it closes the connection. Zero means 20 seconds.
	KeepaliveTimeout time.Duration
	// RefusePingsWithoutCalls disconnects a client that keeps pinging while it has
	// no call open. It is Triton's keepalive-permit-without-calls, inverted.
	RefusePingsWithoutCalls bool
	// MinPingInterval disconnects a client that keeps pinging more often than this
	// while the server sends it nothing. Zero allows any rate.
	MinPingInterval time.Duration
	// MaxConnectionAge is when a client is asked to reconnect. Zero means never.
	MaxConnectionAge time.Duration
	// MaxConnectionAgeGrace is how long its open calls may then go on. Zero means
	// until they end.
	MaxConnectionAgeGrace time.Duration
}

const (
	// Fixed windows spare the pings that measure bandwidth, which are a large
	// share of the frames when messages are small.
	streamWindow     = 4 << 20
	connectionWindow = 16 << 20
	socketBuffer     = 64 << 10

	// Workers keep their grown stacks from call to call. A call holds one while it
	// waits for its batch, so they are sized by callers, not by CPUs. Calls beyond
	// them get a new goroutine each.
	streamWorkers = 128

	// gRPC cannot stop while a connection is yet to send its HTTP/2 preface, so
	// this also bounds how long a silent socket delays a shutdown.
	handshakeTimeout = 5 * time.Second
)

func (o *Options) requestLimit() int { return cmp.Or(o.MaxMessageSize, math.MaxInt32) }

func (o *Options) transport() []grpc.ServerOption {
	return []grpc.ServerOption{
		// Past this a client would wait and not be told, so it is well above the limit that
		// refuses. It bounds the health checks, which that one does not count.
		grpc.MaxConcurrentStreams(uint32(min(2*o.Limits.MaxStreams+1024, math.MaxInt32))),
		grpc.KeepaliveParams(keepalive.ServerParameters{
			Time:                  o.KeepaliveTime,
			Timeout:               o.KeepaliveTimeout,
			MaxConnectionAge:      o.MaxConnectionAge,
			MaxConnectionAgeGrace: o.MaxConnectionAgeGrace,
		}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{
			MinTime:             max(o.MinPingInterval, time.Nanosecond), // gRPC reads zero as five minutes
			PermitWithoutStream: !o.RefusePingsWithoutCalls,
		}),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.ReadBufferSize(socketBuffer),
		grpc.WriteBufferSize(socketBuffer),
		grpc.ConnectionTimeout(handshakeTimeout),
	}
}
