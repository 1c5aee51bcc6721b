package grpcapi

import (
	"context"
	"errors"
	"net"
	"runtime"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	"neso/internal/api"
	"neso/internal/infer"
	"neso/internal/pb"
)

// instantEngine costs next to nothing, so that the protocol is what is measured.
type instantEngine struct{ api.Server }

func (instantEngine) Infer(r *infer.Request) (infer.Response, error) {
	r.Version = 1
	return infer.Response{Outputs: r.Inputs, Final: true}, nil
}

type plainEcho struct {
	pb.UnimplementedGRPCInferenceServiceServer
}

func (plainEcho) ModelInfer(_ context.Context, in *pb.ModelInferRequest) (*pb.ModelInferResponse, error) {
	return &pb.ModelInferResponse{RawOutputContents: in.RawInputContents}, nil
}

// BenchmarkUnary has 64 callers on one connection. Its figures include the client.
func BenchmarkUnary(b *testing.B) {
	run := func(b *testing.B, client pb.GRPCInferenceServiceClient) {
		in := echoBytes(make([]byte, 64))
		b.SetParallelism(max(1, 64/runtime.GOMAXPROCS(0)))
		b.ResetTimer()
		b.RunParallel(func(calls *testing.PB) {
			for calls.Next() {
				if _, err := client.ModelInfer(b.Context(), in); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	b.Run("neso", func(b *testing.B) { run(b, start(b, instantEngine{}, Options{})) })
	b.Run("plain-grpc-echo", func(b *testing.B) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(b, err)
		server := grpc.NewServer()
		pb.RegisterGRPCInferenceServiceServer(server, plainEcho{})
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()
		conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
		check(b, err)
		defer conn.Close()
		run(b, pb.NewGRPCInferenceServiceClient(conn))
	})
}

// BenchmarkCodec is the work on one call's messages, from bytes to bytes.
func BenchmarkCodec(b *testing.B) {
	wire, err := proto.Marshal(echoBytes(make([]byte, 64)))
	check(b, err)
	for b.Loop() {
		call := new(unaryCall)
		err := errors.Join(
			proto.Unmarshal(wire, &call.in),
			decodeRequest(&call.request, &call.in.ModelInferRequest),
			encodeResponse(&call.out, &call.in.ModelInferRequest, 1, &infer.Response{Outputs: call.request.Inputs}),
			errorOf(proto.Marshal(&call.out)),
		)
		if err != nil {
			b.Fatal(err)
		}
	}
}
