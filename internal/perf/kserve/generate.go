package kserve

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"neso/internal/api/httpapi/codec"
	"neso/internal/infer"
	"neso/internal/tensor"
)

// Responses returns the outputs of each response to a request, and with an error those before it.
//
// Over HTTP a decoupled model is called on generate_stream. That carries no shapes, so its outputs
// are flat, and it has no sequences or choice of outputs.
func (c *Client) Responses(ctx context.Context, model *Model, request Request) (responses [][]tensor.Tensor, err error) {
	request.Model, request.Version = model.Name, model.Version
	keep := func(outputs []tensor.Tensor) error {
		responses = append(responses, outputs)
		return nil
	}
	overHTTP, isHTTP := c.transport.(*httpTransport)
	switch {
	case !model.Decoupled():
		outputs, err := c.Infer(ctx, request)
		if err != nil {
			return nil, err
		}
		return [][]tensor.Tensor{outputs}, nil
	case isHTTP:
		err = overHTTP.generate(ctx, model, request, keep)
	default:
		err = c.Stream(ctx, request, keep)
	}
	return responses, err
}

func (t *httpTransport) generate(ctx context.Context, model *Model, request Request, each func([]tensor.Tensor) error) error {
	if model.Stateful() || len(request.Outputs) > 0 {
		return errors.New("over HTTP, a request to a decoupled model can have no sequence and no list of outputs; use -i grpc")
	}
	body, err := codec.AppendGenerateRequest(nil, request.ID, request.Inputs, request.Parameters)
	if err != nil {
		return err
	}
	events, err := t.post(ctx, modelPath(model.Name, model.Version)+"/generate_stream", body, t.options.Timeout)
	if err != nil {
		return err
	}
	for line := range bytes.Lines(events) {
		data, ok := bytes.CutPrefix(line, []byte("data:"))
		if !ok {
			continue
		}
		outputs, err := readEvent(model, data)
		if err == nil && len(outputs) > 0 {
			err = each(outputs)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readEvent returns the members of an event that the model declares as outputs.
func readEvent(model *Model, data []byte) (outputs []tensor.Tensor, _ error) {
	event, err := codec.Parse(data)
	if err != nil {
		return nil, malformed(err)
	}
	members, err := event.Members("an object")
	if err != nil {
		return nil, malformed(err)
	}
	if len(members) == 1 && members[0].Key == "error" {
		message, _ := members[0].Value.Text("") // it is a failure, whatever it says
		return nil, &ServerError{Message: printable(message)}
	}
	for _, member := range members {
		for _, declared := range model.Metadata.GetOutputs() {
			if declared.GetName() != member.Key {
				continue
			}
			kind := tensor.ParseDataType(declared.GetDatatype())
			if !kind.Valid() {
				return nil, malformed(fmt.Errorf("output %s has the unknown datatype %s", infer.Quote(member.Key), infer.Quote(declared.GetDatatype())))
			}
			elements, count, err := member.Value.Elements(kind)
			if err != nil {
				return nil, malformed(fmt.Errorf("output %s: %w", infer.Quote(member.Key), err))
			}
			outputs = append(outputs, tensor.Tensor{Name: member.Key, Type: kind, Shape: tensor.Shape{count}, Data: elements})
		}
	}
	return outputs, makeUsable(outputs)
}
