// Command grpcrelay sends each query on its standard input as one request of a gRPC stream, and
// writes the answers to its standard output. Python's gRPC would cost more than the server.
//
// A query is one row of an FP32 INPUT0, or with -new-tokens a prompt to complete greedily.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"runtime/debug"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"neso/bench/frames"
	"neso/internal/llm"
	"neso/internal/pb"
	"neso/internal/tensor"
)

var (
	address   = flag.String("address", "", "the server's HOST:PORT")
	model     = flag.String("model", "", "the model's name")
	newTokens = flag.Int("new-tokens", 0, "tokens to generate, for a language model")
)

// window is fixed, which spares the pings that would tune it.
const window = 1 << 22

type stream = pb.GRPCInferenceService_ModelStreamInferClient

func main() {
	flag.Parse()
	debug.SetGCPercent(2000) // the heap is tiny, so collections would be constant
	conn, err := grpc.NewClient(*address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(), grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window))
	if err != nil {
		log.Fatal(err)
	}
	s, err := pb.NewGRPCInferenceServiceClient(conn).ModelStreamInfer(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	go send(s)
	if err := receive(s); !errors.Is(err, io.EOF) {
		log.Fatal(err)
	}
}

func send(s stream) {
	request := row
	if *newTokens > 0 {
		request = prompt
	}
	for query := range frames.Queries() {
		r := request(query.Bytes)
		r.ModelName, r.Id = *model, strconv.FormatUint(query.ID, 10)
		if s.Send(r) != nil {
			return // receive has the reason
		}
	}
	_ = s.CloseSend() // never fails
}

func row(values []byte) *pb.ModelInferRequest {
	input := &pb.ModelInferRequest_InferInputTensor{Name: "INPUT0", Datatype: "FP32", Shape: []int64{1, int64(len(values) / 4)}}
	return &pb.ModelInferRequest{Inputs: []*pb.ModelInferRequest_InferInputTensor{input}, RawInputContents: [][]byte{values}}
}

func prompt(text []byte) *pb.ModelInferRequest {
	r := &pb.ModelInferRequest{Parameters: map[string]*pb.InferParameter{
		"triton_enable_empty_final_response": {ParameterChoice: &pb.InferParameter_BoolParam{BoolParam: true}},
	}}
	add := func(name, datatype string, data []byte) {
		r.Inputs = append(r.Inputs, &pb.ModelInferRequest_InferInputTensor{Name: name, Datatype: datatype, Shape: []int64{1}})
		r.RawInputContents = append(r.RawInputContents, data)
	}
	sampling := fmt.Sprintf(`{"max_tokens":%d,"temperature":0,"ignore_eos":true}`, *newTokens)
	add(llm.TextInput, "BYTES", tensor.AppendString(nil, text))
	add(llm.SamplingParameters, "BYTES", tensor.AppendString(nil, sampling))
	add(llm.Stream, "BOOL", []byte{1})
	// A BOS would be a prefix that Neso caches and a bare loop does not.
	add(llm.AddSpecialTokens, "BOOL", []byte{0})
	r.Outputs = []*pb.ModelInferRequest_InferRequestedOutputTensor{{Name: llm.TextOutput}}
	return r
}

func receive(s stream) error {
	answers, texts := frames.Answers(), map[uint64][]byte{}
	for {
		message, err := s.Recv()
		if err != nil {
			return err
		}
		if message.GetErrorMessage() != "" {
			return errors.New(message.GetErrorMessage())
		}
		response := message.GetInferResponse()
		id, err := strconv.ParseUint(response.GetId(), 10, 64)
		if err != nil {
			return err
		}
		if *newTokens == 0 {
			answers <- frames.Frame{ID: id, Bytes: response.GetRawOutputContents()[0]}
			continue
		}
		for _, output := range response.GetRawOutputContents() {
			piece, _, _ := tensor.CutString(output)
			if len(texts[id]) == 0 && len(piece) > 0 {
				answers <- frames.Frame{ID: id}
			}
			texts[id] = append(texts[id], piece...)
		}
		if response.GetParameters()["triton_final_response"].GetBoolParam() {
			if len(texts[id]) == 0 {
				return errors.New("an answer is empty")
			}
			answers <- frames.Frame{ID: id, Bytes: texts[id]}
			delete(texts, id)
		}
	}
}
