package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"syscall"
)

// A Protocol is what one port speaks. Its flags are named after it.
type Protocol string

// The protocols.
const (
	HTTP    Protocol = "http"
	GRPC    Protocol = "grpc"
	Metrics Protocol = "metrics"
)

// An Endpoint says where a protocol listens.
type Endpoint struct {
	Enabled bool
	Host    string
	// Port 0 picks a free one.
	Port int
	// ReusePort lets other processes listen on the same port and share its load.
	ReusePort bool
}

type endpoint struct {
	Endpoint
	protocol Protocol
}

type listener struct {
	net.Listener
	endpoint
}

func (o *Options) endpoints() []endpoint {
	all := []endpoint{
		{o.HTTPEndpoint, HTTP},
		{o.GRPCEndpoint, GRPC},
		{o.MetricsEndpoint, Metrics},
		{o.Platforms.SageMakerEndpoint, SageMaker},
		{o.Platforms.VertexAIEndpoint, VertexAI},
	}
	return slices.DeleteFunc(all, func(e endpoint) bool { return !e.Enabled })
}

// opensEarly is for a port that takes connections during the first loads, and answers them
// afterwards. Vertex AI restarts a container that refuses them for about 40 s.
func (e endpoint) opensEarly() bool { return e.protocol == VertexAI }

func (e endpoint) opensLate() bool { return !e.opensEarly() }

// probe finds a taken port before the models load. It does not keep the ports,
// because scripts take an open one to mean that loading is over.
func probe(ctx context.Context, endpoints []endpoint) error {
	for i, e := range endpoints {
		for _, other := range endpoints[:i] {
			if e.Port != 0 && e.Port == other.Port && e.Host == other.Host {
				return fmt.Errorf("--%s-port and --%s-port are both %d; give each its own", other.protocol, e.protocol, e.Port)
			}
		}
	}
	// On a shared port, a probe would take connections from the others and drop them.
	listeners, err := listenAll(ctx, slices.DeleteFunc(endpoints, func(e endpoint) bool { return e.ReusePort }))
	closeAll(listeners)
	return err
}

func listenAll(ctx context.Context, endpoints []endpoint) ([]listener, error) {
	var listeners []listener
	for _, e := range endpoints {
		l, err := e.listen(ctx)
		if err != nil {
			closeAll(listeners)
			return nil, err
		}
		listeners = append(listeners, listener{l, e})
	}
	return listeners, nil
}

func closeAll(listeners []listener) {
	for _, l := range listeners {
		_ = l.Close()
	}
}

func (e endpoint) listen(ctx context.Context) (net.Listener, error) {
	var config net.ListenConfig
	if e.ReusePort {
		config.Control = reusePort
	}
	network := "tcp"
	if ip, err := netip.ParseAddr(e.Host); err == nil && ip.Is4() {
		network = "tcp4" // or 0.0.0.0 would open every IPv6 address too
	}
	address := net.JoinHostPort(e.Host, strconv.Itoa(e.Port))
	l, err := config.Listen(ctx, network, address)
	switch {
	case err == nil:
		return l, nil
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("cannot listen for %[1]s on %[2]s: the port is in use; stop what uses it, or choose another with --%[1]s-port (0 picks a free one)",
			e.protocol, address)
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("cannot listen for %[1]s on %[2]s: permission denied; choose a port above 1023 with --%[1]s-port", e.protocol, address)
	default:
		flag := e.protocol
		if flag == SageMaker || flag == VertexAI {
			flag = HTTP
		}
		return nil, fmt.Errorf("cannot listen for %s: %w; --host and --%s-address take an address of this machine", e.protocol, err, flag)
	}
}
