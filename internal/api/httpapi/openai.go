package httpapi

import (
	"bytes"
	"context"
	"io"

	"github.com/valyala/fasthttp"

	"neso/internal/api"
	"neso/internal/api/openai"
	"neso/internal/infer"
)

// speaksOpenAI reports whether a request is under /v1, where errors have OpenAI's shape.
func speaksOpenAI(ctx *fasthttp.RequestCtx) bool {
	rest, ok := bytes.CutPrefix(ctx.URI().PathOriginal(), []byte("/v1"))
	return ok && (len(rest) == 0 || rest[0] == '/')
}

func (x *exchange) listModels() error { return x.sendReply(x.server.openai.List()) }

func (x *exchange) retrieveModel() error { return x.sendReply(x.server.openai.Retrieve(x.model)) }

// callModel makes a handler of one of the service's methods.
func callModel(call func(*openai.Service, context.Context, []byte) (openai.Reply, error)) handler {
	return withCaller(func(x *exchange) error {
		body, err := x.body(0)
		if err != nil {
			return err
		}
		if err := x.hold.Admit(infer.Sequence{}); err != nil {
			return err
		}
		x.conn.attend()
		ctx := api.WithCaller(x.conn.ctx, api.Caller{Trace: x.request.Trace, Headers: x.request.Headers})
		return x.sendReply(call(&x.server.openai, ctx, body))
	})
}

func (x *exchange) sendReply(reply openai.Reply, err error) error {
	switch {
	case err != nil:
		return err
	case reply.Events != nil:
		x.sendEvents(attendedStream{reply.Events, x.conn})
	default:
		x.send(jsonType, reply.Body)
	}
	return nil
}

// An attendedStream records whom the connection waits for: a silent model may
// take any time, and a reader may not. fasthttp closes it however the response ends.
type attendedStream struct {
	io.ReadCloser
	conn *conn
}

func (s attendedStream) Read(p []byte) (int, error) {
	s.conn.enter(attended)
	defer s.conn.enter(sending)
	return s.ReadCloser.Read(p)
}
