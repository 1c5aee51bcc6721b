package infer

import "context"

// An Invoker is the one way into a model, for clients and for the parts of the
// server that act like one.
type Invoker interface {
	// Submit queues r, and waits only if the model has to wake first. If it returns
	// an error, r's sink gets nothing; otherwise the sink gets a final response.
	Submit(r *Request) error
	// Infer waits for r's only response, which the caller must release. It sets
	// r's sink, and refuses a model that may answer more than once.
	Infer(r *Request) (Response, error)
}

// A Controller loads and unloads models.
type Controller interface {
	// Load returns once the model serves, or has failed to.
	Load(ctx context.Context, model string, override Override) error
	// Unload stops new requests to the model; those it has accepted finish.
	Unload(ctx context.Context, model string, dependents bool) error
}

// A Host is the server, as a model that uses other models sees it.
type Host interface {
	Invoker
	Controller
	ModelReady(model string, version int64) (bool, error)
}

// An Override replaces parts of a model's folder for one load. The zero value
// replaces nothing.
type Override struct {
	// Config is a model configuration in JSON.
	Config string
	// Files maps paths such as "1/model.onnx" to contents. If there are any, they
	// stand for the whole folder, and Config is required.
	Files map[string][]byte
}
