// Command grpcecho answers each ModelInfer call with its own input. It does no
// other work, so it shows what a plain grpc-go server can reach.
package main

import (
	"context"
	"log"
	"net"

	"google.golang.org/grpc"

	"neso/internal/pb"
)

type echo struct {
	pb.UnimplementedGRPCInferenceServiceServer
}

func (echo) ModelInfer(_ context.Context, r *pb.ModelInferRequest) (*pb.ModelInferResponse, error) {
	outputs := make([]*pb.ModelInferResponse_InferOutputTensor, len(r.Inputs))
	for i, in := range r.Inputs {
		outputs[i] = &pb.ModelInferResponse_InferOutputTensor{Name: in.Name, Datatype: in.Datatype, Shape: in.Shape}
	}
	return &pb.ModelInferResponse{ModelName: r.ModelName, Outputs: outputs, RawOutputContents: r.RawInputContents}, nil
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	pb.RegisterGRPCInferenceServiceServer(server, echo{})
	log.Printf("msg=listening protocol=grpc address=%s", listener.Addr())
	log.Print("msg=serving")
	log.Fatal(server.Serve(listener))
}
