package grpcapi

import (
	"context"

	"neso/internal/api"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/shm"
)

var errRepositoryName = infer.Errorf(infer.Unsupported, "'repository_name' specification is not supported; leave it empty")

// control serves every call but inference. Its errors carry infer codes, which
// guardUnary translates.
type control struct {
	pb.UnimplementedGRPCInferenceServiceServer
	engine   api.Server
	regions  *shm.Registry
	settings api.Settings
}

func (control) ServerLive(context.Context, *pb.ServerLiveRequest) (*pb.ServerLiveResponse, error) {
	return &pb.ServerLiveResponse{Live: true}, nil
}

func (c control) ServerReady(context.Context, *pb.ServerReadyRequest) (*pb.ServerReadyResponse, error) {
	return &pb.ServerReadyResponse{Ready: c.engine.Ready()}, nil
}

func (c control) ServerMetadata(context.Context, *pb.ServerMetadataRequest) (*pb.ServerMetadataResponse, error) {
	return c.engine.Metadata(), nil
}

func (c control) ModelReady(_ context.Context, in *pb.ModelReadyRequest) (*pb.ModelReadyResponse, error) {
	ready, err := atVersion(c.engine.ModelReady, in.Name, in.Version)
	return &pb.ModelReadyResponse{Ready: ready}, err
}

func (c control) ModelMetadata(_ context.Context, in *pb.ModelMetadataRequest) (*pb.ModelMetadataResponse, error) {
	return atVersion(c.engine.ModelMetadata, in.Name, in.Version)
}

func (c control) ModelConfig(_ context.Context, in *pb.ModelConfigRequest) (*pb.ModelConfigResponse, error) {
	config, err := atVersion(c.engine.ModelConfig, in.Name, in.Version)
	return &pb.ModelConfigResponse{Config: config}, err
}

func (c control) ModelStatistics(_ context.Context, in *pb.ModelStatisticsRequest) (*pb.ModelStatisticsResponse, error) {
	return atVersion(c.engine.Statistics, in.Name, in.Version)
}

// atVersion asks a question of the model version that a client named.
func atVersion[T any](ask func(string, int64) (T, error), model, versionText string) (none T, _ error) {
	version, err := infer.ParseVersion(versionText)
	if err != nil {
		return none, inModel(model, err)
	}
	return ask(model, version)
}

func (c control) RepositoryIndex(_ context.Context, in *pb.RepositoryIndexRequest) (*pb.RepositoryIndexResponse, error) {
	if in.RepositoryName != "" {
		return nil, errRepositoryName
	}
	index, err := c.engine.Index(in.Ready)
	if err != nil {
		return nil, err
	}
	// Folder names and runtimes' messages may hold any bytes.
	reply := new(pb.RepositoryIndexResponse)
	for _, model := range index.Models {
		reply.Models = append(reply.Models, &pb.RepositoryIndexResponse_ModelIndex{
			Name: validText(model.Name), Version: model.Version, State: model.State, Reason: validText(model.Reason),
		})
	}
	return reply, nil
}

func (c control) RepositoryModelLoad(ctx context.Context, in *pb.RepositoryModelLoadRequest) (*pb.RepositoryModelLoadResponse, error) {
	if in.RepositoryName != "" {
		return nil, errRepositoryName
	}
	var override infer.Override
	for key, parameter := range in.Parameters {
		if err := api.SetLoadParameter(&override, key, repositoryValue(parameter)); err != nil {
			return nil, inModel(in.ModelName, err)
		}
	}
	return &pb.RepositoryModelLoadResponse{}, c.engine.Load(ctx, in.ModelName, override)
}

func (c control) RepositoryModelUnload(ctx context.Context, in *pb.RepositoryModelUnloadRequest) (*pb.RepositoryModelUnloadResponse, error) {
	if in.RepositoryName != "" {
		return nil, errRepositoryName
	}
	var dependents bool
	for key, parameter := range in.Parameters {
		var ok bool
		if dependents, ok = repositoryValue(parameter).(bool); !ok || key != "unload_dependents" {
			return nil, inModel(in.ModelName, infer.Invalidf("unload parameter %s: expected only 'unload_dependents', with a bool_param", infer.Quote(key)))
		}
	}
	return &pb.RepositoryModelUnloadResponse{}, c.engine.Unload(ctx, in.ModelName, dependents)
}

// repositoryValue returns nil for a parameter with no value.
func repositoryValue(parameter *pb.ModelRepositoryParameter) any {
	switch choice := parameter.GetParameterChoice().(type) {
	case *pb.ModelRepositoryParameter_BoolParam:
		return choice.BoolParam
	case *pb.ModelRepositoryParameter_Int64Param:
		return choice.Int64Param
	case *pb.ModelRepositoryParameter_StringParam:
		return choice.StringParam
	case *pb.ModelRepositoryParameter_BytesParam:
		return choice.BytesParam
	default:
		return nil
	}
}
