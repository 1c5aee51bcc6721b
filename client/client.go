// Package client calls models on a Neso or Triton server, over HTTP or gRPC.
//
// A [Client] is safe for concurrent use and keeps its connections, so make one for each server and
// share it. [NewTensor] makes inputs from slices, and [Output] reads results into them. Every call
// ends with its context, and none is retried: an [Error] says whether and when a retry may work.
//
// The package registers no protobuf names or gRPC codecs, so a program may link Triton's stubs too.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/grpc"
)

const defaultMaxResponseSize = 1 << 30

// Options say how to talk to a server. The zero value suits one that needs no credentials.
type Options struct {
	// APIKey is sent as a bearer token, or as X-Api-Key if Header has an Authorization.
	APIKey string
	// Header is sent with every call; over gRPC, as metadata.
	Header http.Header
	// TLS is for an https:// or grpcs:// address. If nil, the system's authorities are trusted.
	TLS *tls.Config
	// MaxResponseSize bounds the bytes of one response. If 0, it is 1 GiB.
	MaxResponseSize int

	// HTTPTransport replaces the client's own, as for tracing. It has its own TLS settings.
	HTTPTransport http.RoundTripper
	// GRPCOptions are applied after the client's own, as for keepalive or load balancing.
	GRPCOptions []grpc.DialOption
}

// A Client talks to one server. It is safe for concurrent use.
type Client struct {
	transport transport
}

// A transport speaks one protocol. Its errors are of type *Error, and name no model yet.
type transport interface {
	infer(ctx context.Context, r *Request) (*Response, error)
	// inferStream stops without an error once yield returns false.
	inferStream(ctx context.Context, r *Request, yield func(*Response) bool) error
	// ask returns the answer in JSON, as HTTP has it.
	ask(ctx context.Context, q query) ([]byte, error)
	// probe asks a question of health, whose answer is yes or no.
	probe(ctx context.Context, q query) (bool, error)
	close() error
}

// New returns a client, which connects when first used. The address chooses the protocol:
//
//	HOST[:PORT]                  HTTP, on port 8000 by default
//	http[s]://HOST[:PORT][/PATH] HTTP, with a path if a proxy puts one before /v2
//	grpc[s]://HOST[:PORT]        gRPC, on port 8001 by default
//
// The options may be nil.
func New(address string, options *Options) (*Client, error) {
	if binary.NativeEndian.Uint16([]byte{1, 0}) != 1 {
		return nil, failure(ErrUnsupported, "tensors share memory with Go's slices, which needs a little-endian processor")
	}
	base, err := parseAddress(address)
	if err != nil {
		return nil, err
	}
	o := *cmp.Or(options, &Options{})
	if err := o.complete(base.Scheme); err != nil {
		return nil, err
	}
	if strings.HasPrefix(base.Scheme, "http") {
		return &Client{newHTTPTransport(base, &o)}, nil
	}
	t, err := newGRPCTransport(base, &o)
	if err != nil {
		return nil, err
	}
	return &Client{t}, nil
}

// Close drops the client's connections. Call it once its calls have returned.
func (c *Client) Close() error { return c.transport.close() }

// parseAddress leaves the address out of its errors, as it may hold a password.
func parseAddress(address string) (*url.URL, error) {
	bare := !strings.Contains(address, "://")
	if bare {
		address = "http://" + address
	}
	base, err := url.Parse(strings.TrimRight(address, "/"))
	if err != nil || base.Hostname() == "" || strings.ContainsAny(address, "?#") || !slices.Contains([]string{"http", "https", "grpc", "grpcs"}, base.Scheme) {
		return nil, failure(ErrInvalid, "expected an address such as localhost:8000, https://HOST or grpc://HOST:8001")
	}
	isGRPC := strings.HasPrefix(base.Scheme, "grpc")
	switch {
	case base.User != nil:
		return nil, failure(ErrInvalid, "the address has a user; give credentials in Options.APIKey or Options.Header")
	case isGRPC && base.Path != "":
		return nil, failure(ErrInvalid, "a gRPC address has no path")
	case base.Port() == "" && isGRPC:
		base.Host = net.JoinHostPort(base.Hostname(), "8001")
	case base.Port() == "" && bare:
		base.Host = net.JoinHostPort(base.Hostname(), "8000")
	}
	return base, nil
}

// complete checks a copy of the user's options, and puts the key among headers of its own.
func (o *Options) complete(scheme string) error {
	isGRPC := strings.HasPrefix(scheme, "grpc")
	switch {
	case o.TLS != nil && !strings.HasSuffix(scheme, "s"):
		return failure(ErrInvalid, "Options.TLS is set, but the address is for plain text; begin it with %ss://", scheme)
	case o.HTTPTransport != nil && (isGRPC || o.TLS != nil):
		return failure(ErrInvalid, "Options.HTTPTransport goes with neither a gRPC address nor Options.TLS")
	case len(o.GRPCOptions) > 0 && !isGRPC:
		return failure(ErrInvalid, "Options.GRPCOptions need an address that begins with grpc:// or grpcs://")
	case o.MaxResponseSize < 0:
		return failure(ErrInvalid, "Options.MaxResponseSize is negative")
	}
	o.MaxResponseSize = cmp.Or(o.MaxResponseSize, defaultMaxResponseSize)
	o.Header = mergeHeaders(nil, o.Header)
	switch {
	case o.APIKey == "":
	case o.Header.Get("Authorization") != "":
		o.Header.Set("X-Api-Key", o.APIKey)
	default:
		o.Header.Set("Authorization", "Bearer "+o.APIKey)
	}
	return checkHeader(o.Header)
}

// mergeHeaders returns a new header, in which those of over win. Names keep their spelling, which
// a model sees if they are forwarded to it, except those that this package or net/http looks up.
func mergeHeaders(base, over http.Header) http.Header {
	merged := make(http.Header, len(base)+len(over)+2)
	for _, header := range [...]http.Header{base, over} {
		for name, values := range header {
			switch canonical := http.CanonicalHeaderKey(name); canonical {
			case "Authorization", "X-Api-Key", "Host", "User-Agent", "Content-Type":
				name = canonical
			}
			maps.DeleteFunc(merged, func(earlier string, _ []string) bool { return strings.EqualFold(earlier, name) })
			merged[name] = slices.Clone(values)
		}
	}
	return merged
}

// checkHeader never shows a value, which may be a secret.
func checkHeader(header http.Header) error {
	for name, values := range header {
		if !httpguts.ValidHeaderFieldName(name) || slices.ContainsFunc(values, func(v string) bool { return !httpguts.ValidHeaderFieldValue(v) }) {
			return failure(ErrInvalid, "the header %q has a line break or another forbidden character, in its name or its value", name)
		}
		switch http.CanonicalHeaderKey(name) {
		case "Content-Length", "Content-Encoding", "Accept-Encoding", "Transfer-Encoding", headerLength:
			return failure(ErrInvalid, "the header %q describes a body, so the client sets it; leave it out", name)
		}
	}
	return nil
}
