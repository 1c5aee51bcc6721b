// Package kserve is a client of the KServe v2 protocol, over HTTP and gRPC, and
// makes a model behind it into a target for the load generator.
//
// Its errors are safe to print: a server's text in them is escaped and bounded.
package kserve

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"time"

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
	BasePath string   // what comes before /v2, behind a proxy; HTTP only
	Headers  http.Header
	TLS      *tls.Config // nil for plain text
	// JSON sends and asks for tensors as JSON, as is done anyway for a server that
	// lacks the binary extension; HTTP only.
	JSON bool
	// Compression is "gzip" or "deflate", or "none" or empty.
	Compression string
	// Timeout bounds each call, except Load and Unload; 0 sets no bound.
	Timeout time.Duration
}

// A Client talks to one server. It is safe for concurrent use.
type Client struct{ options Options }

// Dial checks the options and returns a client, which connects when first used.
func Dial(options Options) (*Client, error) { return &Client{options}, nil }

// Close drops the client's connections. Close its callers first.
func (c *Client) Close() error { return nil }

// Server returns the server's name, version and extensions.
func (c *Client) Server(ctx context.Context) (*pb.ServerMetadataResponse, error) {
	return nil, errors.ErrUnsupported
}

// Ready reports whether a model is ready, or the server if model is empty.
func (c *Client) Ready(ctx context.Context, model, version string) (bool, error) {
	return false, errors.ErrUnsupported
}

// A Model is what a server says of one of its models.
type Model struct {
	Name     string
	Version  string // empty for the server's choice
	Metadata *pb.ModelMetadataResponse
	Config   *pb.ModelConfig // nil if the server gives none
}

// Model fetches a model's metadata and config.
func (c *Client) Model(ctx context.Context, name, version string) (*Model, error) {
	return nil, errors.ErrUnsupported
}

// Statistics returns a model's counters, an entry a version, or nil if the server keeps none.
func (c *Client) Statistics(ctx context.Context, model, version string) ([]*pb.ModelStatistics, error) {
	return nil, errors.ErrUnsupported
}

// Load loads or reloads a model, with the given config in JSON unless that is empty.
func (c *Client) Load(ctx context.Context, model, config string) error { return errors.ErrUnsupported }

// Unload unloads a model.
func (c *Client) Unload(ctx context.Context, model string) error { return errors.ErrUnsupported }

// A Request is one inference.
type Request struct {
	Model, Version string
	Inputs         []tensor.Tensor
	Outputs        []string // empty for all
	// Parameters, such as sequence_id, are bool, int64, uint64, float64 or string.
	Parameters infer.Parameters
}

// Infer returns the outputs for a request. They are aligned, and the caller's to keep.
func (c *Client) Infer(ctx context.Context, request Request) ([]tensor.Tensor, error) {
	return nil, errors.ErrUnsupported
}

// Stream sends a request on a gRPC stream of its own, and calls each with the outputs
// of every response that has any, until the final one.
func (c *Client) Stream(ctx context.Context, request Request, each func([]tensor.Tensor) error) error {
	return errors.ErrUnsupported
}
