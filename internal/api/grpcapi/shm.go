package grpcapi

import (
	"context"
	"fmt"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/shm"
)

// beginTransfer is shm's Begin for a request that has been decoded from in.
func (s *Server) beginTransfer(r *infer.Request, in *inferMessage) (*shm.Transfer, error) {
	spans, err := decodeSpans(&in.ModelInferRequest)
	if err != nil {
		return nil, inModel(r.Model, err)
	}
	return s.regions.Begin(r, spans, &in.hold)
}

func inRegion(parameters map[string]*pb.InferParameter) bool {
	return len(parameters) > 0 && parameters[shm.RegionKey] != nil
}

func decodeSpans(in *pb.ModelInferRequest) (spans []shm.Span, err error) {
	for i, input := range in.Inputs {
		if inRegion(input.Parameters) {
			if spans, err = appendSpan(spans, shm.Span{Index: i}, input.Parameters); err != nil {
				return nil, fmt.Errorf("input %s: %w", infer.Quote(input.Name), err)
			}
		}
	}
	for i, output := range in.Outputs {
		if inRegion(output.Parameters) {
			if spans, err = appendSpan(spans, shm.Span{Output: true, Index: i}, output.Parameters); err != nil {
				return nil, fmt.Errorf("output %s: %w", infer.Quote(output.Name), err)
			}
		}
	}
	return spans, nil
}

func appendSpan(spans []shm.Span, span shm.Span, parameters map[string]*pb.InferParameter) (_ []shm.Span, err error) {
	var isText bool
	if span.Region, isText = parameterValue(parameters[shm.RegionKey]).(string); !isText {
		return nil, infer.Invalidf("parameter '%s': expected a region's name, as a string_param", shm.RegionKey)
	}
	if span.Offset, err = byteCount(parameters, shm.OffsetKey); err != nil {
		return nil, err
	}
	span.HasSize = parameters[shm.SizeKey] != nil
	span.Size, err = byteCount(parameters, shm.SizeKey)
	return append(spans, span), err
}

// byteCount is 0 for a parameter that is absent.
func byteCount(parameters map[string]*pb.InferParameter, key string) (uint64, error) {
	if parameters[key] == nil {
		return 0, nil
	}
	switch count := parameterValue(parameters[key]).(type) {
	case int64:
		if count >= 0 {
			return uint64(count), nil
		}
	case uint64:
		return count, nil
	}
	return 0, infer.Invalidf("parameter '%s': expected a count of bytes from 0, as an int64_param", key)
}

func (c control) SystemSharedMemoryStatus(_ context.Context, in *pb.SystemSharedMemoryStatusRequest) (*pb.SystemSharedMemoryStatusResponse, error) {
	infos, err := c.regions.Status(shm.System, in.Name)
	regions := map[string]*pb.SystemSharedMemoryStatusResponse_RegionStatus{}
	for _, info := range infos {
		regions[info.Name] = &pb.SystemSharedMemoryStatusResponse_RegionStatus{Name: info.Name, Key: info.Key, Offset: info.Offset, ByteSize: info.Size}
	}
	return &pb.SystemSharedMemoryStatusResponse{Regions: regions}, err
}

func (c control) SystemSharedMemoryRegister(_ context.Context, in *pb.SystemSharedMemoryRegisterRequest) (*pb.SystemSharedMemoryRegisterResponse, error) {
	return &pb.SystemSharedMemoryRegisterResponse{}, c.regions.RegisterSystem(in.Name, in.Key, in.Offset, in.ByteSize)
}

func (c control) SystemSharedMemoryUnregister(_ context.Context, in *pb.SystemSharedMemoryUnregisterRequest) (*pb.SystemSharedMemoryUnregisterResponse, error) {
	return &pb.SystemSharedMemoryUnregisterResponse{}, c.regions.Unregister(shm.System, in.Name)
}

func (c control) CudaSharedMemoryStatus(_ context.Context, in *pb.CudaSharedMemoryStatusRequest) (*pb.CudaSharedMemoryStatusResponse, error) {
	infos, err := c.regions.Status(shm.CUDA, in.Name)
	regions := map[string]*pb.CudaSharedMemoryStatusResponse_RegionStatus{}
	for _, info := range infos {
		regions[info.Name] = &pb.CudaSharedMemoryStatusResponse_RegionStatus{Name: info.Name, DeviceId: uint64(info.Device), ByteSize: info.Size}
	}
	return &pb.CudaSharedMemoryStatusResponse{Regions: regions}, err
}

func (c control) CudaSharedMemoryRegister(_ context.Context, in *pb.CudaSharedMemoryRegisterRequest) (*pb.CudaSharedMemoryRegisterResponse, error) {
	return &pb.CudaSharedMemoryRegisterResponse{}, c.regions.RegisterCUDA(in.Name, in.RawHandle, in.DeviceId, in.ByteSize)
}

func (c control) CudaSharedMemoryUnregister(_ context.Context, in *pb.CudaSharedMemoryUnregisterRequest) (*pb.CudaSharedMemoryUnregisterResponse, error) {
	return &pb.CudaSharedMemoryUnregisterResponse{}, c.regions.Unregister(shm.CUDA, in.Name)
}
