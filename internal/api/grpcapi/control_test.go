package grpcapi

import (
	"context"
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"neso/internal/api"
	"neso/internal/infer"
	"neso/internal/pb"
)

// recorder fails each call with a description of it.
type recorder struct{ api.Server }

func called(format string, args ...any) error {
	return infer.Errorf(infer.NotFound, format, args...)
}

func (recorder) ModelReady(model string, version int64) (bool, error) {
	return false, called("ready(%s %d)", model, version)
}

func (recorder) ModelMetadata(model string, version int64) (*pb.ModelMetadataResponse, error) {
	return nil, called("metadata(%s %d)", model, version)
}

func (recorder) ModelConfig(model string, version int64) (*pb.ModelConfig, error) {
	return nil, called("config(%s %d)", model, version)
}

func (recorder) Statistics(model string, version int64) (*pb.ModelStatisticsResponse, error) {
	return nil, called("statistics(%s %d)", model, version)
}

func (recorder) Load(_ context.Context, model string, override infer.Override) error {
	return called("load(%s %s %s)", model, override.Config, override.Files)
}

func (recorder) Unload(_ context.Context, model string, dependents bool) error {
	return called("unload(%s %t)", model, dependents)
}

func (recorder) Index(onlyReady bool) (*pb.RepositoryIndexResponse, error) {
	return &pb.RepositoryIndexResponse{Models: []*pb.RepositoryIndexResponse_ModelIndex{
		{Name: "caf\xe9", Version: "1", State: "UNAVAILABLE", Reason: fmt.Sprint("\xff", onlyReady)},
	}}, nil
}

func TestControlCalls(t *testing.T) {
	type parameters = map[string]*pb.ModelRepositoryParameter
	yes := &pb.ModelRepositoryParameter{ParameterChoice: &pb.ModelRepositoryParameter_BoolParam{BoolParam: true}}
	config := &pb.ModelRepositoryParameter{ParameterChoice: &pb.ModelRepositoryParameter_StringParam{StringParam: "{}"}}
	file := &pb.ModelRepositoryParameter{ParameterChoice: &pb.ModelRepositoryParameter_BytesParam{BytesParam: []byte("weights")}}

	r := start(t, recorder{}, Options{})
	ctx := r.ctx
	load := func(p parameters) error {
		return errorOf(r.RepositoryModelLoad(ctx, &pb.RepositoryModelLoadRequest{ModelName: "m", Parameters: p}))
	}
	unload := func(p parameters) error {
		return errorOf(r.RepositoryModelUnload(ctx, &pb.RepositoryModelUnloadRequest{ModelName: "m", Parameters: p}))
	}
	for _, c := range []struct {
		err  error
		code codes.Code
		text string
	}{
		{errorOf(r.ModelReady(ctx, &pb.ModelReadyRequest{Name: "m"})), codes.NotFound, "ready(m -1)"},
		{errorOf(r.ModelMetadata(ctx, &pb.ModelMetadataRequest{Name: "m", Version: "2"})), codes.NotFound, "metadata(m 2)"},
		{errorOf(r.ModelConfig(ctx, &pb.ModelConfigRequest{Name: "m", Version: "0"})), codes.NotFound, "config(m 0)"},
		{errorOf(r.ModelStatistics(ctx, &pb.ModelStatisticsRequest{})), codes.NotFound, "statistics( -1)"},
		{errorOf(r.ModelReady(ctx, &pb.ModelReadyRequest{Name: "m", Version: "v1"})), codes.InvalidArgument, "model 'm': invalid model version 'v1'"},

		{load(parameters{"config": config, "file:1/model.onnx": file}), codes.NotFound, "load(m {} map[1/model.onnx:weights])"},
		{load(parameters{"config": file}), codes.InvalidArgument, "load parameter 'config'"},
		{unload(nil), codes.NotFound, "unload(m false)"},
		{unload(parameters{"unload_dependents": yes}), codes.NotFound, "unload(m true)"},
		{unload(parameters{"unload_dependents": config}), codes.InvalidArgument, "bool_param"},
		{unload(parameters{"force": yes}), codes.InvalidArgument, "'force'"},
		{errorOf(r.RepositoryIndex(ctx, &pb.RepositoryIndexRequest{RepositoryName: "r"})), codes.Unimplemented, "repository_name"},
		{errorOf(r.RepositoryModelLoad(ctx, &pb.RepositoryModelLoadRequest{RepositoryName: "r"})), codes.Unimplemented, "repository_name"},
		{errorOf(r.RepositoryModelUnload(ctx, &pb.RepositoryModelUnloadRequest{RepositoryName: "r"})), codes.Unimplemented, "repository_name"},

		{errorOf(r.SystemSharedMemoryStatus(ctx, &pb.SystemSharedMemoryStatusRequest{})), codes.OK, ""},
		{errorOf(r.SystemSharedMemoryUnregister(ctx, &pb.SystemSharedMemoryUnregisterRequest{})), codes.OK, ""},
		{errorOf(r.CudaSharedMemoryStatus(ctx, &pb.CudaSharedMemoryStatusRequest{})), codes.OK, ""},
		{errorOf(r.CudaSharedMemoryUnregister(ctx, &pb.CudaSharedMemoryUnregisterRequest{})), codes.OK, ""},
		{errorOf(r.SystemSharedMemoryStatus(ctx, &pb.SystemSharedMemoryStatusRequest{Name: "r"})), codes.Unimplemented, "shared memory"},
		{errorOf(r.SystemSharedMemoryRegister(ctx, &pb.SystemSharedMemoryRegisterRequest{Name: "r"})), codes.Unimplemented, "shared memory"},
		{errorOf(r.CudaSharedMemoryRegister(ctx, &pb.CudaSharedMemoryRegisterRequest{Name: "r"})), codes.Unimplemented, "shared memory"},
		{errorOf(r.TraceSetting(ctx, &pb.TraceSettingRequest{})), codes.Unimplemented, "tracing"},
		{errorOf(r.LogSettings(ctx, &pb.LogSettingsRequest{})), codes.Unimplemented, "log settings"},
	} {
		wantStatus(t, c.err, c.code, c.text)
	}
}

func TestIndexSurvivesBytesThatAreNotText(t *testing.T) {
	r := start(t, recorder{}, Options{})
	got, err := r.RepositoryIndex(r.ctx, &pb.RepositoryIndexRequest{Ready: true})
	check(t, err)
	wantMessage(t, got, `models {name: "caf\uFFFD" version: "1" state: "UNAVAILABLE" reason: "\uFFFDtrue"}`)
}

func TestHealthFollowsReadiness(t *testing.T) {
	engine := newFakeEngine()
	r := start(t, engine, Options{})
	client := healthpb.NewHealthClient(r.conn)
	watch, err := client.Watch(r.ctx, &healthpb.HealthCheckRequest{})
	check(t, err)
	for _, want := range []string{"NOT_SERVING", "SERVING", "NOT_SERVING"} {
		engine.ready.Store(want == "SERVING")
		watched, err := watch.Recv()
		check(t, err)
		wantMessage(t, watched, "status: "+want)

		checked, err := client.Check(r.ctx, &healthpb.HealthCheckRequest{Service: "inference.GRPCInferenceService"})
		check(t, err)
		wantMessage(t, checked, "status: "+want)

		ready, err := r.ServerReady(r.ctx, &pb.ServerReadyRequest{})
		check(t, err)
		wantMessage(t, ready, fmt.Sprint("ready: ", want == "SERVING"))

		live, err := r.ServerLive(r.ctx, &pb.ServerLiveRequest{})
		check(t, err)
		wantMessage(t, live, "live: true")
	}
}
