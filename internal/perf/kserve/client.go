// Package kserve is a client of the KServe v2 protocol, over HTTP and gRPC, and
// makes a model behind it into a target for the load generator.
//
// Its errors are safe to print: a server's text in them is escaped and bounded.
package kserve

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// A Protocol is a way to reach a server.
type Protocol string

// The protocols, as -i names them.
const (
	HTTP Protocol = "http"
	GRPC Protocol = "grpc"
)

// Options say where a server is and how to talk to it.
type Options struct {
	Address  string   // host:port
	Protocol Protocol // HTTP if empty
	BasePath string   // the escaped path before /v2, behind a proxy; HTTP only
	Headers  http.Header
	TLS      *tls.Config // nil for plain text
	// JSON sends and asks for tensors as JSON, as is done anyway for a server that
	// lacks the binary extension; HTTP only.
	JSON bool
	// JSONInputs and JSONOutputs do so in one direction.
	JSONInputs, JSONOutputs bool
	// Compression is "gzip" or "deflate", or "none" or empty.
	Compression string
	// Timeout bounds each call, except Load and Unload; 0 sets no bound.
	Timeout time.Duration
	// QueryTimeout, if set, replaces it for the calls that run no model.
	QueryTimeout time.Duration
}

func (o *Options) check() error {
	if _, _, err := net.SplitHostPort(o.Address); err != nil || !httpguts.ValidHostHeader(o.Address) {
		return fmt.Errorf("expected HOST:PORT for the server's address, got %s", infer.Quote(o.Address))
	}
	if strings.ContainsFunc(o.BasePath, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fmt.Errorf("the path %s has characters that must be written with %%", infer.Quote(o.BasePath))
	}
	if o.Compression != "" && o.Compression != "gzip" && o.Compression != "deflate" {
		return fmt.Errorf("expected gzip, deflate or none for the compression, got %s", infer.Quote(o.Compression))
	}
	for name, values := range o.Headers {
		// The value may be a secret, so it is never shown.
		if !httpguts.ValidHeaderFieldName(name) || slices.ContainsFunc(values, func(v string) bool { return !httpguts.ValidHeaderFieldValue(v) }) {
			return fmt.Errorf("the header %s has a character that HTTP forbids, in its name or its value", infer.Quote(name))
		}
		if slices.Contains(framingHeaders, http.CanonicalHeaderKey(name)) {
			return fmt.Errorf("the header %s describes the body, so the client sets it; leave it out", infer.Quote(name))
		}
	}
	return nil
}

// A transport speaks one protocol.
type transport interface {
	server(ctx context.Context) (*pb.ServerMetadataResponse, error)
	ready(ctx context.Context, model, version string) (bool, error)
	metadata(ctx context.Context, model, version string) (*pb.ModelMetadataResponse, error)
	config(ctx context.Context, model, version string) (*pb.ModelConfig, error)
	statistics(ctx context.Context, model, version string) ([]*pb.ModelStatistics, error)
	readyModels(ctx context.Context) ([]*pb.RepositoryIndexResponse_ModelIndex, error)
	load(ctx context.Context, model, config string) error
	unload(ctx context.Context, model string) error
	infer(ctx context.Context, request Request) ([]tensor.Tensor, error)
	// prepare encodes a request for lines to send. If stepped, each call adds parameters of its own.
	prepare(ctx context.Context, request Request, stepped bool) (*message, error)
	newLine(mode callMode) (line, error)
	close() error
}

// A Client talks to one server. It is safe for concurrent use.
type Client struct {
	options   Options
	transport transport
}

// Dial checks the options and returns a client, which connects when first used.
func Dial(options Options) (_ *Client, err error) {
	options.Protocol = cmp.Or(options.Protocol, HTTP)
	options.QueryTimeout = cmp.Or(options.QueryTimeout, options.Timeout)
	if options.Compression == "none" {
		options.Compression = ""
	}
	if options.JSON {
		options.JSONInputs, options.JSONOutputs = true, true
	}
	if err := options.check(); err != nil {
		return nil, err
	}
	c := &Client{options: options}
	switch options.Protocol {
	case HTTP:
		c.transport = newHTTPTransport(&c.options)
	case GRPC:
		c.transport, err = newGRPCTransport(&c.options)
	default:
		err = fmt.Errorf("expected http or grpc for the protocol, got %s", infer.Quote(string(options.Protocol)))
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Close drops the client's connections. Close its callers first.
func (c *Client) Close() error { return c.transport.close() }

// Server returns the server's name, version and extensions.
func (c *Client) Server(ctx context.Context) (*pb.ServerMetadataResponse, error) {
	return c.transport.server(ctx)
}

// Ready reports whether a model is ready, or the server if model is empty.
func (c *Client) Ready(ctx context.Context, model, version string) (bool, error) {
	ready, err := c.transport.ready(ctx, model, version)
	if refusal, ok := errors.AsType[*ServerError](err); ok && refusal.kind != denied {
		return false, nil
	}
	return ready, err
}

// Statistics returns a model's counters, an entry a version, or nil if the server keeps none.
func (c *Client) Statistics(ctx context.Context, model, version string) ([]*pb.ModelStatistics, error) {
	statistics, err := c.transport.statistics(ctx, model, version)
	if refusal, ok := errors.AsType[*ServerError](err); ok && refusal.kind != failed {
		return nil, nil
	}
	return statistics, err
}

// ReadyModels returns the names of the models that have a version ready, in order.
func (c *Client) ReadyModels(ctx context.Context) ([]string, error) {
	rows, err := c.transport.readyModels(ctx)
	var names []string
	for _, row := range rows {
		names = append(names, row.GetName())
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// Load loads or reloads a model, with the given config in JSON unless that is empty.
func (c *Client) Load(ctx context.Context, model, config string) error {
	return c.transport.load(ctx, model, config)
}

// Unload unloads a model.
func (c *Client) Unload(ctx context.Context, model string) error {
	return c.transport.unload(ctx, model)
}

// A Request is one inference.
type Request struct {
	Model, Version string
	ID             string
	Inputs         []tensor.Tensor
	Outputs        []infer.RequestedOutput // empty for all
	// Parameters, such as sequence_id, are bool, int64, uint64, float64 or string.
	Parameters infer.Parameters
}

// Infer returns the outputs for a request. They are aligned, and the caller's to keep.
func (c *Client) Infer(ctx context.Context, request Request) ([]tensor.Tensor, error) {
	outputs, err := c.transport.infer(ctx, request)
	if err != nil {
		return nil, err
	}
	return outputs, makeUsable(outputs)
}

// Stream sends a request on a gRPC stream of its own, and calls each with the outputs
// of every response that has any, until the final one.
func (c *Client) Stream(ctx context.Context, request Request, each func([]tensor.Tensor) error) error {
	t, ok := c.transport.(*grpcTransport)
	if !ok {
		return errStreamNeedsGRPC
	}
	return t.stream(ctx, request, each)
}

// makeUsable checks a server's outputs and aligns them.
func makeUsable(outputs []tensor.Tensor) error {
	for i := range outputs {
		t := &outputs[i]
		if err := t.Check(); err != nil {
			return malformed(fmt.Errorf("output %s: %w", infer.Quote(t.Name), err))
		}
		if !t.Aligned() {
			// Without the padding, a small allocation may start at any address.
			t.Data = append(make([]byte, 0, len(t.Data)+16), t.Data...)
		}
	}
	return nil
}
