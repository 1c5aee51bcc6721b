package httpapi

import (
	"google.golang.org/protobuf/proto"

	"neso/internal/config"
	"neso/internal/infer"
)

// Triton answers 400 for "not ready", and its clients and probes expect that.

func (x *exchange) serverReady() error {
	if !x.server.api.Ready() {
		return infer.Invalidf("the server is not ready; POST /v2/repository/index gives each model's state")
	}
	return nil
}

func (x *exchange) modelReady() error {
	ready, err := x.server.api.ModelReady(x.model, x.version)
	if err == nil && !ready {
		return infer.Invalidf("model %s is not ready; POST /v2/repository/index gives its versions and their states", infer.Quote(x.model))
	}
	return err
}

func (x *exchange) serverMetadata() error {
	return x.sendMessage(x.server.api.Metadata(), nil)
}

func (x *exchange) modelMetadata() error {
	return x.sendMessage(x.server.api.ModelMetadata(x.model, x.version))
}

func (x *exchange) modelConfig() error {
	return x.sendMessage(x.server.api.ModelConfig(x.model, x.version))
}

func (x *exchange) statistics() error {
	return x.sendMessage(x.server.api.Statistics(x.model, x.version))
}

// sendMessage answers with the result of a call, unless it failed.
func (x *exchange) sendMessage(message proto.Message, err error) error {
	if err != nil {
		return err
	}
	x.reply = config.AppendJSON(x.reply, message)
	x.send(jsonType, x.reply)
	return nil
}
