package grpcapi

import (
	"cmp"
	"sync/atomic"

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
	call.in.hold = s.limits.Hold()
	defer call.in.hold.Abandon() // after a panic, a model may still have the inputs
	err = s.answer(call, rpc)
	call.in.hold.Release()
	return err
}

func (s *Server) answer(call *unaryCall, rpc grpc.ServerStream) (err error) {
	began := s.settings.Tracer.Now()
	if err := s.enter(rpc.Context(), &call.in.hold, true); err != nil {
		return err
	}
	if err := s.receiveOnly(rpc.Context(), &call.in.intake, &call.in); err != nil {
		return err
	}
	s.open.Add(1)
	defer s.open.Add(-1)
	if err := s.chooseCompressor(rpc.Context()); err != nil {
		return err
	}
	call.request = infer.Request{Context: rpc.Context(), Headers: s.forwarded(rpc.Context())}
	if traced := s.beginTrace(&call.request, call.in.ModelName, began); traced != nil {
		defer func() {
			traced.Fail(err)
			traced.End()
		}()
	}
	if err := call.in.decode(&call.request); err != nil {
		return refusal(rpc.Context(), err)
	}
	transfer, err := s.beginTransfer(&call.request, &call.in)
	if err != nil {
		return refusal(rpc.Context(), err)
	}
	response, err := s.engine.Infer(&call.request)
	err = transfer.Finish(&response, err)
	defer response.Release() // after SendMsg, which copies the outputs, unless they are lent
	if err := cmp.Or(err, response.Err); err != nil {
		return statusOf(err)
	}
	if err := encodeResponse(&call.out, &call.in.ModelInferRequest, call.request.Version, &response); err != nil {
		return statusOf(err)
	}
	if outputSize(&response) < loanPiece {
		return rpc.SendMsg(&call.out)
	}
	written := new(atomic.Uint64)
	lent, err := s.lend(&call.out, &response, &call.in.hold, false, written)
	if err != nil {
		return err
	}
	go s.watchReader(rpc.Context(), written, func() bool { return true })
	return lent.send(rpc)
}
