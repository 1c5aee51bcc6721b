package client

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"time"
)

// A query is a call other than an inference, in the forms of both protocols.
type query struct {
	model  string
	path   string         // HTTP's
	body   map[string]any // HTTP's, which makes it a POST
	header http.Header    // HTTP's
	method string         // gRPC's
	fields map[string]any // gRPC's request, in protobuf's JSON
}

func modelPath(model, version string) string {
	if version == "" {
		return "/v2/models/" + url.PathEscape(model)
	}
	return "/v2/models/" + url.PathEscape(model) + "/versions/" + url.PathEscape(version)
}

func modelQuery(method, model, version, route string) query {
	return query{model: model, path: modelPath(model, version) + route, method: method, fields: map[string]any{"name": model, "version": version}}
}

func ask[T any](ctx context.Context, t transport, q query) (*T, error) {
	text, err := t.ask(ctx, q)
	if err != nil {
		return nil, about(q.model, err)
	}
	answer := new(T)
	if err := json.Unmarshal(text, answer); err != nil {
		return nil, about(q.model, malformed(err))
	}
	return answer, nil
}

// Live reports whether the server is running. A server that cannot be reached is an error.
func (c *Client) Live(ctx context.Context) (bool, error) {
	return c.transport.probe(ctx, query{path: "/v2/health/live", method: "ServerLive"})
}

// Ready reports whether the server should get traffic.
func (c *Client) Ready(ctx context.Context) (bool, error) {
	return c.transport.probe(ctx, query{path: "/v2/health/ready", method: "ServerReady"})
}

// ModelReady reports whether a model can be called, which one that does not exist cannot.
// Here and below, an empty version stands for the highest that is ready.
func (c *Client) ModelReady(ctx context.Context, model, version string) (bool, error) {
	if err := checkModel(model); err != nil {
		return false, err
	}
	ready, err := c.transport.probe(ctx, modelQuery("ModelReady", model, version, "/ready"))
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return ready, about(model, err)
}

// ServerMetadata says what a server is.
type ServerMetadata struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// Extensions are those of the protocol that it has, such as "sequence".
	Extensions []string `json:"extensions"`
}

// ServerMetadata says what the server is.
func (c *Client) ServerMetadata(ctx context.Context) (*ServerMetadata, error) {
	return ask[ServerMetadata](ctx, c.transport, query{path: "/v2", method: "ServerMetadata"})
}

// ModelMetadata says what a model takes and gives.
type ModelMetadata struct {
	Name     string           `json:"name"`
	Versions []string         `json:"versions"`
	Platform string           `json:"platform"`
	Inputs   []TensorMetadata `json:"inputs"`
	Outputs  []TensorMetadata `json:"outputs"`
}

// TensorMetadata declares an input or an output.
type TensorMetadata struct {
	Name string   `json:"name"`
	Type DataType `json:"datatype"`
	// Shape has -1 for a dimension of any size, such as the batch.
	Shape []int64 `json:"shape"`
}

// ModelMetadata says what a model takes and gives.
func (c *Client) ModelMetadata(ctx context.Context, model, version string) (*ModelMetadata, error) {
	if err := checkModel(model); err != nil {
		return nil, err
	}
	return ask[ModelMetadata](ctx, c.transport, modelQuery("ModelMetadata", model, version, ""))
}

// A ModelConfig is a model's completed configuration. Its fields are what a caller must know.
type ModelConfig struct {
	// MaxBatchSize is the most rows in a request, or 0 if shapes have no batch dimension.
	MaxBatchSize int
	// Decoupled is whether a request has any number of responses, and so needs a stream.
	Decoupled bool
	// Stateful is whether the model has sequence_batching, so that requests need a [Sequence].
	Stateful bool
	// OptionalInputs are those that a request may leave out.
	OptionalInputs []string
	// JSON is all of it, with the names of config.pbtxt. [LoadOptions] takes the same form.
	JSON json.RawMessage
}

// ModelConfig returns a model's configuration.
func (c *Client) ModelConfig(ctx context.Context, model, version string) (*ModelConfig, error) {
	if err := checkModel(model); err != nil {
		return nil, err
	}
	text, err := c.transport.ask(ctx, modelQuery("ModelConfig", model, version, "/config"))
	if err != nil {
		return nil, about(model, err)
	}
	var known struct {
		MaxBatchSize int                      `json:"max_batch_size"`
		Policy       struct{ Decoupled bool } `json:"model_transaction_policy"`
		Sequences    *struct{}                `json:"sequence_batching"`
		Input        []struct {
			Name     string
			Optional bool
		}
	}
	if err := json.Unmarshal(text, &known); err != nil {
		return nil, about(model, malformed(err))
	}
	config := &ModelConfig{MaxBatchSize: known.MaxBatchSize, Decoupled: known.Policy.Decoupled, Stateful: known.Sequences != nil, JSON: text}
	for _, input := range known.Input {
		if input.Optional {
			config.OptionalInputs = append(config.OptionalInputs, input.Name)
		}
	}
	return config, nil
}

// ModelStatistics are the totals of one version of a model.
type ModelStatistics struct {
	Name, Version string
	// LastInference is zero if there has been none.
	LastInference time.Time
	// Rows were inferred in so many Executions of the model, so their ratio is the mean batch size.
	Rows, Executions uint64
	// Success and Fail count requests, with their whole time in the server.
	Success, Fail Timing
	// These are parts of that time.
	Queue, ComputeInput, ComputeInfer, ComputeOutput, CacheHit, CacheMiss Timing
	// Batches has the executions of each batch size.
	Batches []BatchStatistics
}

// BatchStatistics are the totals of the executions with one batch size.
type BatchStatistics struct {
	Size          int    `json:"batch_size"`
	ComputeInput  Timing `json:"compute_input"`
	ComputeInfer  Timing `json:"compute_infer"`
	ComputeOutput Timing `json:"compute_output"`
}

// A Timing is how often something happened, and how long that took in all.
type Timing struct {
	Count uint64        `json:"count"`
	Total time.Duration `json:"ns"`
}

// Statistics returns an entry for each version. An empty model or version stands for all.
func (c *Client) Statistics(ctx context.Context, model, version string) ([]ModelStatistics, error) {
	q := modelQuery("ModelStatistics", model, version, "/stats")
	if model == "" && version == "" {
		q.path = "/v2/models/stats"
	} else if err := checkModel(model); err != nil {
		return nil, err
	}
	answer, err := ask[struct {
		Models []struct {
			Name, Version string
			Last          int64             `json:"last_inference"`
			Rows          uint64            `json:"inference_count"`
			Executions    uint64            `json:"execution_count"`
			Times         map[string]Timing `json:"inference_stats"`
			Batches       []BatchStatistics `json:"batch_stats"`
		} `json:"model_stats"`
	}](ctx, c.transport, q)
	if err != nil {
		return nil, err
	}
	all := make([]ModelStatistics, len(answer.Models))
	for i, m := range answer.Models {
		all[i] = ModelStatistics{
			Name: m.Name, Version: m.Version, Rows: m.Rows, Executions: m.Executions, Batches: m.Batches,
			Success: m.Times["success"], Fail: m.Times["fail"], Queue: m.Times["queue"],
			ComputeInput: m.Times["compute_input"], ComputeInfer: m.Times["compute_infer"], ComputeOutput: m.Times["compute_output"],
			CacheHit: m.Times["cache_hit"], CacheMiss: m.Times["cache_miss"],
		}
		if m.Last != 0 {
			all[i].LastInference = time.UnixMilli(m.Last)
		}
	}
	return all, nil
}
