package grpcapi

import (
	"context"

	"neso/internal/infer"
	"neso/internal/pb"
)

var (
	errRepositoryName = infer.Errorf(infer.Unsupported, "'repository_name' specification is not supported; leave it empty")
	errSharedMemory   = infer.Errorf(infer.Unsupported, "this server does not support shared memory; send and receive tensors in the messages")
	errTrace          = infer.Errorf(infer.Unsupported, "this server does not support tracing")
	errLogSettings    = infer.Errorf(infer.Unsupported, "this server does not support log settings at run time; use its --log flags")
)

// noRegion answers a status or unregister call. One about all regions succeeds,
// as there are none: clients make it on start-up whether they need any or not.
func noRegion(name string) error {
	if name == "" {
		return nil
	}
	return errSharedMemory
}

func (control) SystemSharedMemoryStatus(_ context.Context, in *pb.SystemSharedMemoryStatusRequest) (*pb.SystemSharedMemoryStatusResponse, error) {
	return &pb.SystemSharedMemoryStatusResponse{}, noRegion(in.Name)
}

func (control) SystemSharedMemoryRegister(context.Context, *pb.SystemSharedMemoryRegisterRequest) (*pb.SystemSharedMemoryRegisterResponse, error) {
	return nil, errSharedMemory
}

func (control) SystemSharedMemoryUnregister(_ context.Context, in *pb.SystemSharedMemoryUnregisterRequest) (*pb.SystemSharedMemoryUnregisterResponse, error) {
	return &pb.SystemSharedMemoryUnregisterResponse{}, noRegion(in.Name)
}

func (control) CudaSharedMemoryStatus(_ context.Context, in *pb.CudaSharedMemoryStatusRequest) (*pb.CudaSharedMemoryStatusResponse, error) {
	return &pb.CudaSharedMemoryStatusResponse{}, noRegion(in.Name)
}

func (control) CudaSharedMemoryRegister(context.Context, *pb.CudaSharedMemoryRegisterRequest) (*pb.CudaSharedMemoryRegisterResponse, error) {
	return nil, errSharedMemory
}

func (control) CudaSharedMemoryUnregister(_ context.Context, in *pb.CudaSharedMemoryUnregisterRequest) (*pb.CudaSharedMemoryUnregisterResponse, error) {
	return &pb.CudaSharedMemoryUnregisterResponse{}, noRegion(in.Name)
}

func (control) TraceSetting(context.Context, *pb.TraceSettingRequest) (*pb.TraceSettingResponse, error) {
	return nil, errTrace
}

func (control) LogSettings(context.Context, *pb.LogSettingsRequest) (*pb.LogSettingsResponse, error) {
	return nil, errLogSettings
}
