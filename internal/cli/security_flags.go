package cli

import (
	"errors"
	"fmt"
	"slices"

	"neso/internal/access"
	"neso/internal/server"
)

// tlsSettings are the flags that resolveSecurity folds into each protocol's files.
type tlsSettings struct {
	files access.TLSFiles
	plain []string // the protocols that files leave out

	// Triton's, which come first for gRPC.
	grpc                 access.TLSFiles
	grpcOn, grpcIsMutual bool
}

var protocolNames = []string{string(server.HTTP), string(server.GRPC), string(server.Metrics), string(server.SageMaker), string(server.VertexAI)}

func (s *settings) securityFlags() []flag {
	t, security := &s.tls, &s.Security
	return []flag{
		{name: "api-keys-file", own: true, arg: "FILE", set: onePath(&security.KeyFile), help: "require these keys, and those in " + access.KeysVariable},
		{name: "tls-cert", own: true, arg: "FILE", set: onePath(&t.files.Certificate), help: "serve TLS with this certificate chain"},
		{name: "tls-key", own: true, arg: "FILE", set: onePath(&t.files.Key), help: "its private key"},
		{name: "tls-client-ca", own: true, arg: "FILE", set: onePath(&t.files.ClientCA), help: "require clients' certificates from these authorities"},
		{name: "tls-except", own: true, arg: "PROTOCOL,...", repeatable: true, set: commaList(&t.plain), help: "leave these, such as metrics, in plain text", completions: protocolNames},
		{name: "grpc-use-ssl", set: boolean(&t.grpcOn), help: "serve gRPC over TLS, with the files below"},
		{name: "grpc-use-ssl-mutual", set: boolean(&t.grpcIsMutual), help: "and require clients' certificates"},
		{name: "grpc-server-cert", arg: "FILE", set: text(&t.grpc.Certificate), help: "gRPC's certificate chain"},
		{name: "grpc-server-key", arg: "FILE", set: text(&t.grpc.Key), help: "its private key"},
		{name: "grpc-root-cert", arg: "FILE", set: text(&t.grpc.ClientCA), help: "the authorities of gRPC's clients"},
		{name: "http-restricted-api", arg: "GROUPS:KEY=VALUE", repeatable: true, set: secret(security.HTTPRestrictions.AddHTTP), help: "require a header of some routes"},
		{name: "grpc-restricted-protocol", arg: "GROUPS:KEY=VALUE", repeatable: true, set: secret(security.GRPCRestrictions.AddGRPC), help: "require a header of some calls"},
	}
}

// onePath refuses an empty value, by which a script's unset variable would leave a server open.
func onePath(to *string) setter {
	return func(value string) error {
		if *to = value; value == "" {
			return errors.New("expected a path")
		}
		return nil
	}
}

// secret keeps a value out of its error.
func secret(set setter) setter {
	return func(value string) error {
		if err := set(value); err != nil {
			return refusal(err.Error())
		}
		return nil
	}
}

// resolveSecurity refuses whatever would serve with less protection than was asked for.
func (s *settings) resolveSecurity(getenv func(string) string) ([]warning, error) {
	s.Security.Keys = getenv(access.KeysVariable)
	t := &s.tls
	switch {
	case (t.files.Certificate == "") != (t.files.Key == ""):
		return nil, errors.New("--tls-cert and --tls-key go together; give both, even if they name one file")
	case t.files.Certificate == "" && (t.files.ClientCA != "" || len(t.plain) > 0):
		return nil, errors.New("--tls-client-ca and --tls-except need --tls-cert and --tls-key")
	case slices.ContainsFunc(t.plain, func(name string) bool { return !slices.Contains(protocolNames, name) }):
		return nil, fmt.Errorf("--tls-except takes some of %v", protocolNames)
	}
	s.Security.TLS = map[server.Protocol]access.TLSFiles{}
	for _, name := range protocolNames {
		protocol := server.Protocol(name)
		off := protocol == server.SageMaker && !s.Platforms.SageMakerEndpoint.Enabled || protocol == server.VertexAI && !s.Platforms.VertexAIEndpoint.Enabled
		if t.files.Certificate != "" && !off && !slices.Contains(t.plain, name) {
			s.Security.TLS[protocol] = t.files
		}
	}
	return t.resolveGRPC(s.Security.TLS)
}

func (t *tlsSettings) resolveGRPC(byProtocol map[server.Protocol]access.TLSFiles) (warnings []warning, _ error) {
	unused := func(flag, value, reason string) {
		if value != "" {
			warnings = append(warnings, warning{flag, reason})
		}
	}
	files := t.grpc
	switch {
	case !t.grpcOn && !t.grpcIsMutual:
		const off = "--grpc-use-ssl is not true"
		unused("--grpc-server-cert", files.Certificate, off)
		unused("--grpc-server-key", files.Key, off)
		unused("--grpc-root-cert", files.ClientCA, off)
		return warnings, nil
	case files.Certificate == "" || files.Key == "":
		return nil, errors.New("--grpc-use-ssl and --grpc-use-ssl-mutual need --grpc-server-cert and --grpc-server-key")
	case t.grpcIsMutual && files.ClientCA == "":
		return nil, errors.New("--grpc-use-ssl-mutual needs --grpc-root-cert, the authorities that sign clients' certificates")
	case !t.grpcIsMutual:
		unused("--grpc-root-cert", files.ClientCA, "--grpc-use-ssl-mutual is not true")
		files.ClientCA = byProtocol[server.GRPC].ClientCA // --tls-client-ca still holds
	}
	byProtocol[server.GRPC] = files
	return warnings, nil
}
