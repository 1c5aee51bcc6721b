// Package api holds what the protocols share: their view of the server.
package api

import (
	"context"
	"io"

	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/pb"
)

// MaxListed bounds a request's inputs, its outputs and its parameters, each.
const MaxListed = 4096

// A Server is what a protocol translates to and from. Its errors carry infer
// codes. The messages that it returns are shared, and must not be changed.
type Server interface {
	infer.Invoker
	infer.Controller
	LanguageServer

	// Push adds a version to a repository and loads it. The archive is a tar file in
	// repository.Receive's layout. With infer.Latest it takes the next number.
	Push(ctx context.Context, model string, version int64, archive io.Reader) (pushed int64, err error)
	// Rollback serves an earlier version as the latest: with infer.Latest, the
	// highest below the one that serves.
	Rollback(ctx context.Context, model string, version int64) (serving int64, err error)

	// Ready reports whether the server should be sent traffic.
	Ready() bool
	Metadata() *pb.ServerMetadataResponse

	// ModelReady fails with NotFound for a model that no repository has.
	ModelReady(model string, version int64) (bool, error)
	ModelMetadata(model string, version int64) (*pb.ModelMetadataResponse, error)
	ModelConfig(model string, version int64) (*pb.ModelConfig, error)
	// Statistics covers every model if model is empty, and every ready version if
	// version is infer.Latest.
	Statistics(model string, version int64) (*pb.ModelStatisticsResponse, error)
	// Index lists the repositories' models, or only those that are ready.
	Index(onlyReady bool) (*pb.RepositoryIndexResponse, error)
}

// A LanguageServer is the part of a Server that knows the models with text tensors.
type LanguageServer interface {
	// LanguageModels lists their versions by name and then number, and wakes none.
	LanguageModels() ([]llm.Listing, error)
	// HoldLanguageModel wakes the model if need be. It refuses one of any other kind.
	HoldLanguageModel(ctx context.Context, model string, version int64) (llm.Held, error)
}
