package cli

import "neso/internal/api/grpcapi"

func (s *settings) compressionFlag() flag {
	levels := []string{string(grpcapi.NoCompression), string(grpcapi.LowCompression), string(grpcapi.MediumCompression), string(grpcapi.HighCompression)}
	return flag{
		name: "grpc-infer-response-compression-level", arg: "LEVEL", set: lenient(oneOf(&s.GRPC.Compression, levels...)),
		help: "none, low, medium or high", completions: levels,
	}
}
