package grpcapi

import (
	"cmp"

	"google.golang.org/grpc"

	"neso/internal/infer"
	"neso/internal/pb"
)

// unaryCall puts what a call needs in one allocation.
type unaryCall struct {
	in      inferMessage
	request infer.Request
	out     pb.ModelInferResponse
}

func (s *Server) modelInfer(_ any, rpc grpc.ServerStream) (err error) {
	defer s.survive(pb.GRPCInferenceService_ModelInfer_FullMethodName, &err)
	call := new(unaryCall)
	if err := rpc.RecvMsg(&call.in); err != nil {
		return err
	}
	s.open.Add(1)
	defer s.open.Add(-1)
	if err := s.chooseCompressor(rpc.Context()); err != nil {
		return err
	}
	call.request = infer.Request{Context: rpc.Context()}
	if err := call.in.decode(&call.request); err != nil {
		return statusOf(err)
	}
	transfer, err := s.beginTransfer(&call.request, &call.in.ModelInferRequest)
	if err != nil {
		return statusOf(err)
	}
	response, err := s.engine.Infer(&call.request)
	err = transfer.Finish(&response, err)
	defer response.Release() // after SendMsg, which copies the outputs
	if err := cmp.Or(err, response.Err); err != nil {
		return statusOf(err)
	}
	if err := encodeResponse(&call.out, &call.in.ModelInferRequest, call.request.Version, &response); err != nil {
		return statusOf(err)
	}
	return rpc.SendMsg(&call.out)
}
