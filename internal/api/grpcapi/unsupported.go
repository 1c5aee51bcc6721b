package grpcapi

import (
	"context"

	"neso/internal/infer"
	"neso/internal/pb"
)

var (
	errRepositoryName = infer.Errorf(infer.Unsupported, "'repository_name' specification is not supported; leave it empty")
	errTrace          = infer.Errorf(infer.Unsupported, "this server does not support tracing")
	errLogSettings    = infer.Errorf(infer.Unsupported, "this server does not support log settings at run time; use its --log flags")
)

func (control) TraceSetting(context.Context, *pb.TraceSettingRequest) (*pb.TraceSettingResponse, error) {
	return nil, errTrace
}

func (control) LogSettings(context.Context, *pb.LogSettingsRequest) (*pb.LogSettingsResponse, error) {
	return nil, errLogSettings
}
