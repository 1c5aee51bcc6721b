package engine

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"neso/internal/backend"
	"neso/internal/infer"
	"neso/internal/lifecycle"
	"neso/internal/observe"
	"neso/internal/pb"
)

// extensions are the parts of Triton's protocol that the server has.
var extensions = []string{
	"classification", "model_repository", "schedule_policy", "model_configuration",
	"binary_tensor_data", "parameters", "statistics", "sequence", "model_repository(unload_dependents)",
	"system_shared_memory", "cuda_shared_memory", "trace", "logging",
}

// probeTimeout is how long models get to say whether they are ready.
const probeTimeout = 5 * time.Second

// Ready reports whether the server should be sent traffic.
func (e *Engine) Ready() bool {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	return e.started.Load() && !e.draining.Load() && (!e.opts.StrictReadiness || e.models.Healthy(ctx))
}

// Metadata describes the server.
func (e *Engine) Metadata() *pb.ServerMetadataResponse {
	return &pb.ServerMetadataResponse{Name: e.opts.ServerName, Version: e.opts.ServerVersion, Extensions: extensions}
}

// ModelReady reports whether a version serves. It fails for an unknown model.
func (e *Engine) ModelReady(model string, version int64) (bool, error) {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	ready, err := e.models.Ready(ctx, model, version)
	if err != nil && !e.models.Exists(model) {
		return false, err
	}
	return ready && !e.draining.Load(), nil
}

// ModelMetadata describes a version's tensors, and lists the serving versions if
// none is named.
func (e *Engine) ModelMetadata(model string, version int64) (*pb.ModelMetadataResponse, error) {
	all, named, err := e.models.Describe(model, version)
	if err != nil {
		return nil, err
	}
	if version != infer.Latest {
		all = []*lifecycle.Offer{named}
	}
	cfg := named.Config
	metadata := &pb.ModelMetadataResponse{Name: cfg.GetName(), Platform: cmp.Or(cfg.GetPlatform(), cfg.GetBackend())}
	metadata.Inputs, metadata.Outputs = named.Signature.Metadata()
	for _, v := range all {
		metadata.Versions = append(metadata.Versions, strconv.FormatInt(v.Number, 10))
	}
	return metadata, nil
}

// ModelConfig returns a version's completed configuration.
func (e *Engine) ModelConfig(model string, version int64) (*pb.ModelConfig, error) {
	_, named, err := e.models.Describe(model, version)
	if err != nil {
		return nil, err
	}
	return named.Config, nil
}

// Label returns a class's line in an output's label file, or nothing.
func (e *Engine) Label(model string, version int64, output string, class int) (string, error) {
	_, named, err := e.models.Describe(model, version)
	if err != nil {
		return "", err
	}
	return named.Signature.Label(output, class), nil
}

var _ backend.Catalog = (*Engine)(nil)

// Statistics covers one version, one model, or every model if model is empty.
func (e *Engine) Statistics(model string, version int64) (*pb.ModelStatisticsResponse, error) {
	var versions []*lifecycle.Offer
	if model == "" {
		versions = e.models.AllOffers()
	} else {
		all, named, err := e.models.Offers(model, version)
		if err != nil {
			return nil, err
		}
		if versions = all; version != infer.Latest {
			versions = []*lifecycle.Offer{named}
		}
	}
	response := &pb.ModelStatisticsResponse{}
	for _, v := range versions {
		if v.Stats != nil {
			response.ModelStats = append(response.ModelStats, v.Stats.Snapshot())
		} else {
			response.ModelStats = append(response.ModelStats, observe.NoStatistics(v.Name, v.Number))
		}
	}
	return response, nil
}

// Index lists the repositories' models, or only those that are ready.
func (e *Engine) Index(onlyReady bool) (*pb.RepositoryIndexResponse, error) {
	rows, err := e.models.Index()
	if err != nil {
		return nil, err
	}
	response := &pb.RepositoryIndexResponse{}
	for _, row := range rows {
		if onlyReady && row.State != lifecycle.Ready {
			continue
		}
		entry := &pb.RepositoryIndexResponse_ModelIndex{Name: row.Name, State: string(row.State), Reason: row.Reason}
		if row.Version != infer.Latest {
			entry.Version = strconv.FormatInt(row.Version, 10)
		}
		response.Models = append(response.Models, entry)
	}
	return response, nil
}
