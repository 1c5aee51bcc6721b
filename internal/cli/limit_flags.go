package cli

import (
	"math"
	"strconv"

	"neso/internal/overload"
)

func (s *settings) limitFlags() []flag {
	limits := &s.Limits
	return []flag{
		{name: "max-connections", own: true, arg: "N", set: integer(&limits.MaxConnections, 1, math.MaxInt32), help: "HTTP and gRPC together (default: by ulimit -n)"},
		{name: "request-memory-budget", own: true, arg: "SIZE", set: size(&limits.MemoryBudget), help: "for requests and replies (default: 1/4 of memory)"},
		{name: "client-timeout", own: true, arg: "TIME", initial: "1m", set: positiveTime(&limits.ClientTimeout), help: "drop a client that stalls for so long"},
		{name: "grpc-max-streams", own: true, arg: "N", initial: strconv.Itoa(overload.DefaultMaxStreams), set: integer(&limits.MaxStreams, 1, math.MaxInt32), help: "gRPC calls and streams open at once"},
		{name: "grpc-stream-buffer-size", own: true, arg: "SIZE", initial: "128MiB", set: size(&s.GRPC.StreamBufferSize), help: "pause reading a stream that holds so much"},
	}
}
