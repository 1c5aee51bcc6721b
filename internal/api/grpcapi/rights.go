package grpcapi

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	oldreflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"neso/internal/access"
	"neso/internal/pb"
)

// actionOf declares what a method does, as far as its name tells. One that is missing
// here is denied to all, once there are keys or restrictions.
func actionOf(method string) access.Action {
	switch method {
	case pb.GRPCInferenceService_ModelInfer_FullMethodName, pb.GRPCInferenceService_ModelStreamInfer_FullMethodName:
		return access.Infer
	case pb.GRPCInferenceService_ServerLive_FullMethodName, pb.GRPCInferenceService_ServerReady_FullMethodName,
		pb.GRPCInferenceService_ModelReady_FullMethodName,
		healthpb.Health_Check_FullMethodName, healthpb.Health_Watch_FullMethodName, healthpb.Health_List_FullMethodName:
		return access.Probe
	case pb.GRPCInferenceService_ServerMetadata_FullMethodName, pb.GRPCInferenceService_ModelMetadata_FullMethodName:
		return access.ReadMetadata
	case pb.GRPCInferenceService_ModelConfig_FullMethodName:
		return access.ReadConfig
	case pb.GRPCInferenceService_ModelStatistics_FullMethodName:
		return access.ReadStatistics
	case pb.GRPCInferenceService_RepositoryIndex_FullMethodName:
		return access.ReadIndex
	case pb.GRPCInferenceService_RepositoryModelLoad_FullMethodName, pb.GRPCInferenceService_RepositoryModelUnload_FullMethodName:
		return access.ChangeModels
	case pb.GRPCInferenceService_SystemSharedMemoryStatus_FullMethodName, pb.GRPCInferenceService_CudaSharedMemoryStatus_FullMethodName,
		pb.GRPCInferenceService_SystemSharedMemoryRegister_FullMethodName, pb.GRPCInferenceService_CudaSharedMemoryRegister_FullMethodName,
		pb.GRPCInferenceService_SystemSharedMemoryUnregister_FullMethodName, pb.GRPCInferenceService_CudaSharedMemoryUnregister_FullMethodName:
		return access.UseSharedMemory
	case pb.GRPCInferenceService_TraceSetting_FullMethodName:
		return access.ReadTraceSettings
	case pb.GRPCInferenceService_LogSettings_FullMethodName:
		return access.ReadLogSettings
	case reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName, oldreflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName:
		return access.Reflect
	default:
		return access.Undeclared
	}
}

// changeIn returns the action of a request that changes settings, as one method both
// reads and changes them.
func changeIn(request any) (action access.Action, changes bool) {
	switch r := request.(type) {
	case *pb.TraceSettingRequest:
		return access.ChangeTraceSettings, len(r.GetSettings()) > 0
	case *pb.LogSettingsRequest:
		return access.ChangeLogSettings, len(r.GetSettings()) > 0
	default:
		return access.Undeclared, false
	}
}

// security has gRPC encrypt, and check rights. What is off adds nothing to a call.
func (o *Options) security() (options []grpc.ServerOption) {
	if o.TLS != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(o.TLS)))
	}
	if o.Access != nil {
		g := gatekeeper{o.Access}
		options = append(options, grpc.InTapHandle(g.tap), grpc.ChainStreamInterceptor(g.stream))
	}
	return options
}

type gatekeeper struct{ gate *access.Gate }

// tap runs on a call's headers, before it has a stream to buffer its messages.
func (g gatekeeper) tap(ctx context.Context, info *tap.Info) (context.Context, error) {
	return ctx, g.check(actionOf(info.FullMethodName), info.Header)
}

// checkChange asks more of a unary call whose message turns out to change something.
func (g gatekeeper) checkChange(ctx context.Context, request any) error {
	action, changes := changeIn(request)
	if g.gate == nil || !changes {
		return nil
	}
	headers, _ := metadata.FromIncomingContext(ctx)
	return g.check(action, headers)
}

// stream checks each message, so that a key which is revoked does not live on in a stream.
func (g gatekeeper) stream(service any, rpc grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	headers, _ := metadata.FromIncomingContext(rpc.Context())
	return handler(service, &checkedStream{rpc, g, actionOf(info.FullMethod), headers})
}

type checkedStream struct {
	grpc.ServerStream
	keeper  gatekeeper
	action  access.Action
	headers metadata.MD
}

func (s *checkedStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	return s.keeper.check(s.action, s.headers)
}

func (g gatekeeper) check(action access.Action, headers metadata.MD) error {
	denial := g.gate.Check(action, callHeaders(headers))
	if denial == nil {
		return nil
	}
	code := [...]codes.Code{
		access.NoKey:       codes.Unauthenticated,
		access.NoRight:     codes.PermissionDenied,
		access.Restricted:  codes.Unavailable, // as on Triton
		access.NotDeclared: codes.Unimplemented,
	}[denial.Reason]
	return status.Error(code, denial.Message)
}

type callHeaders metadata.MD

func (h callHeaders) Peek(name string) []byte {
	if values := h[name]; len(values) > 0 {
		return []byte(values[0])
	}
	return nil
}
