package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"

	"neso/internal/access"
	"neso/internal/api/httpapi"
)

// Security says who may call a server, and how. The zero value is everyone, in plain text.
type Security struct {
	// KeyFile and Keys are the API keys: in a file, and as access.KeysVariable has them.
	KeyFile, Keys string
	// The restrictions are Triton's, so the metrics have none.
	HTTPRestrictions, GRPCRestrictions access.Restrictions
	// TLS has an entry for each protocol that is encrypted.
	TLS map[Protocol]access.TLSFiles
}

// credentials are what Security's files hold.
type credentials struct {
	keys    *access.Keys // nil if there are none
	configs map[Protocol]*tls.Config
}

// openCredentials reads the files, and follows their changes until ctx ends.
func (o *Options) openCredentials(ctx context.Context) (c credentials, err error) {
	if c.keys, err = access.OpenKeys(o.Security.KeyFile, o.Security.Keys, o.Log); err != nil {
		return c, err
	}
	if c.keys != nil {
		go c.keys.Watch(ctx)
	}
	c.configs = map[Protocol]*tls.Config{}
	opened := map[access.TLSFiles]*tls.Config{}
	for _, e := range o.endpoints() {
		files, encrypted := o.Security.TLS[e.protocol]
		if encrypted && opened[files] == nil {
			certificates, err := access.OpenCertificates(files, o.Log)
			if err != nil {
				return c, fmt.Errorf("cannot serve %s over TLS: %w", e.protocol, err)
			}
			go certificates.Watch(ctx)
			opened[files] = certificates.Config()
		}
		c.configs[e.protocol] = opened[files]
	}
	return c, nil
}

func (s *server) secure(c credentials) {
	s.credentials = c
	s.HTTP.Access = access.NewGate(c.keys, s.Security.HTTPRestrictions)
	s.GRPC.Access = access.NewGate(c.keys, s.Security.GRPCRestrictions)
	s.GRPC.TLS = c.configs[GRPC]
}

// gate returns nil if the protocol is open to all.
func (s *server) gate(protocol Protocol) *access.Gate {
	switch protocol {
	case HTTP, SageMaker, VertexAI:
		return s.HTTP.Access
	case GRPC:
		return s.GRPC.Access
	default:
		return access.NewGate(s.credentials.keys, access.Restrictions{})
	}
}

// encrypted leaves gRPC's listener alone, as gRPC does its own handshakes.
func (s *server) encrypted(protocol Protocol, l net.Listener) net.Listener {
	if config := s.credentials.configs[protocol]; config != nil && protocol != GRPC {
		return httpapi.WithTLS(l, config, s.Log)
	}
	return l
}

// warnIfExposed says what a port beyond loopback leaves unprotected.
func (s *server) warnIfExposed(protocol Protocol, address net.Addr) {
	files, encrypted := s.Security.TLS[protocol]
	switch {
	case isLoopback(address):
	case s.credentials.keys == nil && files.ClientCA == "":
		s.Log.Warn("anyone who can reach this port may call it without an API key; give keys with --api-keys-file or "+access.KeysVariable,
			"protocol", protocol, "address", address.String())
	case !encrypted:
		s.Log.Warn("API keys reach this port in plain text; add --tls-cert and --tls-key, unless a proxy encrypts for it",
			"protocol", protocol, "address", address.String())
	}
}

func isLoopback(address net.Addr) bool {
	tcp, ok := address.(*net.TCPAddr)
	return ok && tcp.IP.IsLoopback()
}
