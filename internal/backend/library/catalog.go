package library

import (
	"context"

	"google.golang.org/protobuf/proto"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/native/triton"
)

// lookUpMethod takes a triton.Question from the worker, and returns a triton.Answer.
const lookUpMethod = "look_up"

// A catalog answers, in the server, what a library asks about it and its models.
type catalog struct{ backend.Catalog }

func (c catalog) lookUp(_ context.Context, q triton.Question) (any, error) {
	switch q.Topic {
	case triton.AskServerReady:
		return triton.Answer{Yes: c.Ready()}, nil
	case triton.AskServerMetadata:
		return inJSON(c.Metadata(), nil)
	case triton.AskIndex:
		return c.index(q.Number != 0)
	case triton.AskModelMetadata:
		return inJSON(c.ModelMetadata(q.Model, q.Version))
	case triton.AskModelStatistics:
		return inJSON(c.Statistics(q.Model, q.Version))
	case triton.AskModelConfig:
		return inJSON(c.ModelConfig(q.Model, q.Version))
	case triton.AskModelDecoupled:
		cfg, err := c.ModelConfig(q.Model, q.Version)
		return triton.Answer{Yes: cfg.GetModelTransactionPolicy().GetDecoupled()}, err
	case triton.AskModelBatches:
		cfg, err := c.ModelConfig(q.Model, q.Version)
		return triton.Answer{Yes: cfg.GetMaxBatchSize() > 0}, err
	case triton.AskLabel:
		label, err := c.Label(q.Model, q.Version, q.Text, int(q.Number))
		return triton.Answer{Text: label}, err
	default:
		return nil, infer.Errorf(infer.Unsupported, "there is no question %d", q.Topic)
	}
}

func inJSON(message proto.Message, err error) (triton.Answer, error) {
	if err != nil {
		return triton.Answer{}, err
	}
	return triton.Answer{Text: string(config.AppendJSON(nil, message))}, nil
}

// index is a bare array, unlike the gRPC message.
func (c catalog) index(onlyReady bool) (triton.Answer, error) {
	index, err := c.Index(onlyReady)
	text := []byte{'['}
	for i, row := range index.GetModels() {
		if i > 0 {
			text = append(text, ',')
		}
		text = config.AppendJSON(text, row)
	}
	return triton.Answer{Text: string(append(text, ']'))}, err
}
