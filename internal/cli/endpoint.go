package cli

import (
	"cmp"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"

	"neso/internal/perf/kserve"
)

const defaultGRPCPort = "8001"

// An endpoint is a server to call over either protocol, with the credentials for it. Its flags
// are perf_analyzer's.
type endpoint struct {
	protocol string
	headers  http.Header
	// resolve sets these. url has a port and no password, and tls is nil for plain text.
	url *url.URL
	tls *tls.Config

	address     *string // nil if not given
	addressName string  // what errors call it, if not --url
	grpcUsesTLS bool
	https, grpc tlsFiles
}

func (e *endpoint) flags() []flag {
	return []flag{
		{name: "url", short: "u", arg: "ADDRESS", own: true, set: e.setAddress, help: "HOST:PORT or a URL (default localhost:8000; gRPC 8001)"},
		{name: "protocol", short: "i", arg: "http|grpc", own: true, initial: "http", completions: []string{"http", "grpc"}, set: oneOf(&e.protocol, "http", "grpc"), help: "how to call the server"},
		{name: "header", short: "H", arg: "NAME:VALUE", own: true, repeatable: true, set: e.addHeader, help: "send this with every request"},
	}
}

func (e *endpoint) tlsFlags() group {
	return group{"TLS", []flag{
		{name: "ssl-https-ca-certificates-file", arg: "FILE", set: text(&e.https.roots), help: "trust these authorities, and not the system's"},
		{name: "ssl-https-client-certificate-file", arg: "FILE", set: text(&e.https.certificate), help: "present this certificate"},
		{name: "ssl-https-private-key-file", arg: "FILE", set: text(&e.https.key), help: "its key"},
		{name: "ssl-https-client-certificate-type", arg: "PEM|DER", set: oneOf(&e.https.certificateFormat, "PEM", "DER")},
		{name: "ssl-https-private-key-type", arg: "PEM|DER", set: oneOf(&e.https.keyFormat, "PEM", "DER")},
		{name: "ssl-https-verify-peer", arg: "0|1", set: negated(&e.https.anySigner), help: "0 accepts a certificate that anyone signed"},
		{name: "ssl-https-verify-host", arg: "0|1|2", set: e.setVerifyHost, help: "0 accepts a certificate for another host"},
		{name: "ssl-grpc-use-ssl", set: boolean(&e.grpcUsesTLS), help: "encrypt gRPC, as an https:// address does"},
		{name: "ssl-grpc-root-certifications-file", arg: "FILE", set: text(&e.grpc.roots), help: "trust these authorities, and not the system's"},
		{name: "ssl-grpc-certificate-chain-file", arg: "FILE", set: text(&e.grpc.certificate), help: "present this certificate"},
		{name: "ssl-grpc-private-key-file", arg: "FILE", set: text(&e.grpc.key), help: "its key"},
	}}
}

func (e *endpoint) setAddress(value string) error {
	e.address = &value
	return nil
}

func (e *endpoint) setVerifyHost(value string) error {
	level, err := parseInt(value, 0, 2)
	e.https.anyHost = level == 0
	return err
}

// addHeader answers with a refusal, whose message leaves the value out.
func (e *endpoint) addHeader(header string) error {
	name, value, ok := strings.Cut(header, ":")
	if value = strings.TrimSpace(value); !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
		return refusal("expected NAME:VALUE on one line, such as 'Authorization: Bearer TOKEN'")
	}
	if e.headers == nil {
		e.headers = http.Header{}
	}
	e.headers.Add(name, value)
	return nil
}

// resolve settles the address and reads the files, once the flags are set.
func (e *endpoint) resolve(getenv func(string) string) (err error) {
	if e.headers == nil {
		e.headers = http.Header{}
	}
	if err := e.resolveURL(getenv("NESO_URL")); err != nil {
		return err
	}
	files, how := e.https, "begin the address with https://"
	switch {
	case e.protocol == "grpc" && e.https != tlsFiles{}:
		return errors.New("the --ssl-https flags do not apply to gRPC; use the --ssl-grpc flags")
	case e.protocol == "grpc":
		files, how = e.grpc, "add --ssl-grpc-use-ssl"
	case e.grpcUsesTLS || e.grpc != tlsFiles{}:
		return errors.New("the --ssl-grpc flags do not apply to HTTP; add -i grpc, or use an https:// address and the --ssl-https flags")
	}
	if e.url.Scheme == "https" {
		e.tls, err = files.config(e.url.Hostname())
	} else if files != (tlsFiles{}) {
		err = fmt.Errorf("there are TLS flags, but %s would be called in plain text; %s", e.url.Host, how)
	}
	return err
}

func (e *endpoint) resolveURL(fromEnvironment string) error {
	source, address := "NESO_URL", cmp.Or(fromEnvironment, "localhost")
	if e.address != nil {
		source, address = cmp.Or(e.addressName, "--url"), *e.address
	} else if e.protocol == "grpc" && fromEnvironment != "" {
		return errors.New("NESO_URL names an HTTP port; name the gRPC port with -u HOST:PORT")
	}
	base, err := parseServerURL(address)
	if err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	if e.protocol == "grpc" {
		if base.Path != "" {
			return fmt.Errorf("%s: a gRPC address has no path; give HOST:PORT", source)
		}
		if !strings.Contains(address, "://") && !strings.HasSuffix(strings.TrimRight(address, "/"), ":"+base.Port()) {
			base.Host = net.JoinHostPort(base.Hostname(), defaultGRPCPort)
		}
		if e.grpcUsesTLS {
			base.Scheme = "https"
		}
	}
	if base.Port() == "" {
		base.Host = net.JoinHostPort(base.Hostname(), map[string]string{"http": "80", "https": "443"}[base.Scheme])
	}
	if user := base.User; user != nil {
		if e.headers.Get("Authorization") != "" {
			return fmt.Errorf("%s has a user, and there is an Authorization header too; give only one", source)
		}
		password, _ := user.Password()
		e.headers.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
		base.User = nil
	}
	e.url = base
	return nil
}

// String is safe to publish.
func (e *endpoint) String() string {
	if e.protocol == "grpc" {
		return e.url.Host
	}
	return e.url.String()
}

// clientOptions reach the server. The caller adds how to encode requests.
func (e *endpoint) clientOptions() kserve.Options {
	return kserve.Options{Address: e.url.Host, Protocol: kserve.Protocol(e.protocol), BasePath: e.url.EscapedPath(), Headers: e.headers, TLS: e.tls}
}
