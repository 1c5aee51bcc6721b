package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"neso/client"
)

// The examples call the models in e2e/differential/models, at addresses such as these:
// NESO_URL=localhost:8000 NESO_GRPC_URL=grpc://localhost:8001

func Example() {
	c, err := client.New(os.Getenv("NESO_URL"), &client.Options{APIKey: os.Getenv("NESO_API_KEY")})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	response, err := c.Infer(context.Background(), &client.Request{
		Model: "addsub",
		Inputs: []client.Tensor{
			client.NewTensor("A", []float32{1, 2, 3, 4}, 1, 4),
			client.NewTensor("B", []float32{10, 20, 30, 40}, 1, 4),
		},
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(client.Output[float32](response, "SUM"))
	// Output: [11 22 33 44] <nil>
}

func connect(variable string) *client.Client {
	c, err := client.New(os.Getenv(variable), nil)
	if err != nil {
		log.Fatal(err)
	}
	return c
}

// Calls that overlap are what a server batches.
func ExampleClient_Infer_concurrent() {
	c := connect("NESO_GRPC_URL")
	defer c.Close()

	doubled := make([][]float32, 3)
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(64)
	for i := range doubled {
		group.Go(func() error {
			row := []float32{float32(i), 0, 0, 1}
			response, err := c.Infer(ctx, &client.Request{
				Model:  "addsub",
				Inputs: []client.Tensor{client.NewTensor("A", row, 1, 4), client.NewTensor("B", row, 1, 4)},
			})
			if err == nil {
				doubled[i], err = client.Output[float32](response, "SUM")
			}
			return err
		})
	}
	fmt.Println(group.Wait(), doubled)
	// Output: <nil> [[0 0 0 2] [2 0 0 2] [4 0 0 2]]
}

func ExampleClient_InferStream() {
	c := connect("NESO_URL")
	defer c.Close()

	request := &client.Request{Model: "speaker", Inputs: []client.Tensor{client.NewTensor("text_input", []string{"word by word"})}}
	for response, err := range c.InferStream(context.Background(), request) {
		if err != nil {
			fmt.Println(err)
			break
		}
		words, _ := client.Output[string](response, "text_output")
		fmt.Println(words)
	}
	// Output:
	// [word]
	// [by]
	// [word]
}

// A stream keeps the steps of a sequence in order, so they need not wait for each other.
func ExampleClient_OpenStream() {
	c := connect("NESO_GRPC_URL")
	defer c.Close()
	stream, err := c.OpenStream(context.Background(), nil)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer stream.Close()

	go func() {
		defer stream.CloseSend()
		values := []int32{1, 20, 300}
		for i := range values {
			err := stream.Send(&client.Request{
				Model:    "direct",
				Inputs:   []client.Tensor{client.NewTensor("VALUE", values[i:i+1], 1, 1)},
				Sequence: client.Sequence{ID: 7, Start: i == 0, End: i == len(values)-1},
			})
			if err != nil {
				log.Print(err)
				return
			}
		}
	}()
	for {
		response, err := stream.Recv()
		if err != nil {
			if !errors.Is(err, io.EOF) {
				fmt.Println(err)
			}
			return
		}
		fmt.Println(client.Output[int32](response, "TOTAL"))
	}
	// Output:
	// [1] <nil>
	// [21] <nil>
	// [321] <nil>
}

func ExampleError() {
	c := connect("NESO_URL")
	defer c.Close()

	// This model fails as it is told to.
	request := &client.Request{Model: "faulty", Inputs: []client.Tensor{client.NewTensor("ACTION", []string{"UNAVAILABLE"})}}
	_, err := c.Infer(context.Background(), request)
	if failure, ok := errors.AsType[*client.Error](err); ok && errors.Is(err, client.ErrUnavailable) {
		fmt.Println("retry", failure.Model, "after", max(failure.RetryAfter, time.Second))
	}
	// Output: retry faulty after 1s
}
