package httpapi

import (
	"context"
	"io"

	"neso/internal/api/httpapi/codec"
	"neso/internal/infer"
)

const (
	eventStreamType = "text/event-stream; charset=utf-8"
	// unreadResponses is how far a model may get ahead of its reader.
	unreadResponses = 16
)

// generate answers with a model's only response.
func (x *exchange) generate() error {
	g, err := x.beginGeneration()
	if err != nil {
		return err
	}
	defer g.end()
	count := 0
	for count < 2 {
		response, ok := g.next()
		if !ok {
			break
		}
		if response.Err != nil {
			return response.Err
		}
		if count++; count == 1 {
			if x.reply, err = codec.Reserve(x.reply, &response); err != nil {
				response.Release()
				return x.aboutModel(err)
			}
			x.reply = g.flattener.Append(x.reply, g.request, &response)
		}
		response.Release()
	}
	if count != 1 {
		return x.aboutModel(infer.Invalidf("generate expects model to produce exactly 1 response, use generate stream for model that generates various number of responses"))
	}
	x.send(jsonType, x.reply)
	return nil
}

// generateStream answers with an event for each response. It waits only for the
// first, which fixes the status; fasthttp reads the rest once it has returned.
func (x *exchange) generateStream() error {
	g, err := x.beginGeneration()
	if err != nil {
		return err
	}
	stream := &eventStream{generation: g, exchange: x}
	if first, ok := g.next(); ok {
		if first.Err != nil {
			setStatus(x.http, statusOf(first.Err))
		}
		stream.add(&first)
	}
	x.sendEvents(stream)
	return nil
}

func (x *exchange) sendEvents(stream io.ReadCloser) {
	x.http.SetContentType(eventStreamType)
	x.http.Response.Header.Set("Cache-Control", "no-cache")
	x.http.Response.Header.Set("X-Accel-Buffering", "no") // or nginx holds events back
	x.http.SetBodyStream(stream, -1)
}

// A generation is a request under way, and the sink for its responses.
type generation struct {
	request *infer.Request
	ctx     context.Context
	cancel  context.CancelFunc
	// responses has room for one more than there are slots, so the final one never waits.
	responses chan infer.Response
	slots     chan struct{}

	// The connection's own.
	flattener codec.Flattener
	// owed says that the model is not decoupled and has yet to answer, so that
	// even a final response with nothing in it is its answer.
	owed  bool
	ended bool
}

// beginGeneration submits the request. Unless it fails, end must follow.
func (x *exchange) beginGeneration() (*generation, error) {
	body, err := x.body(0)
	if err != nil {
		return nil, x.aboutModel(err)
	}
	x.server.lookout.watch(x.conn) // from here on the model may have to wake
	cfg, err := x.server.api.ModelConfig(x.model, x.version)
	if err != nil {
		return nil, err
	}
	r := &x.request
	if err := x.decoder.DecodeGenerate(r, body, cfg, x.server.options.MaxInputSize); err != nil {
		return nil, x.aboutModel(err)
	}
	if err := x.admitDecoded(r); err != nil {
		return nil, err
	}

	g := &generation{
		request: r, owed: !cfg.GetModelTransactionPolicy().GetDecoupled(),
		responses: make(chan infer.Response, unreadResponses+1), slots: make(chan struct{}, unreadResponses),
	}
	g.ctx, g.cancel = context.WithCancel(x.conn.ctx)
	r.Context, r.Model, r.Version, r.Sink = g.ctx, x.model, x.version, g
	if err := x.server.api.Submit(r); err != nil {
		g.cancel()
		return nil, err
	}
	return g, nil
}

// Send implements infer.Sink.
func (g *generation) Send(response infer.Response) {
	if !response.Final {
		select {
		case g.slots <- struct{}{}:
		case <-g.ctx.Done():
			response.Release()
			return
		}
	}
	g.responses <- response
}

// next waits for a response, and reports false if there are no more.
func (g *generation) next() (infer.Response, bool) {
	if g.ended {
		return infer.Response{}, false
	}
	response := <-g.responses
	if g.ended = response.Final; !g.ended {
		<-g.slots
	}
	ok := !response.Final || g.owed || response.Err != nil || len(response.Outputs) > 0 || len(response.Parameters) > 0
	g.owed = false
	return response, ok
}

// end cancels what is left, and returns once the model has let go of the request.
func (g *generation) end() {
	g.cancel()
	for !g.ended {
		response, _ := g.next()
		response.Release()
	}
}

// An eventStream is a generation as server-sent events. It takes a response only
// when the last has been written, so a slow reader holds the model back.
type eventStream struct {
	*generation
	exchange *exchange
	read     int // how much of exchange.reply has gone
}

func (s *eventStream) add(response *infer.Response) {
	x := s.exchange
	x.reply = append(x.reply, "data: "...)
	if response.Err == nil {
		x.reply, response.Err = codec.Reserve(x.reply, response)
	}
	if response.Err != nil {
		x.reply = append(x.reply, errorBody(response.Err.Error())...)
	} else {
		x.reply = s.flattener.Append(x.reply, s.request, response)
	}
	x.reply = append(x.reply, "\n\n"...)
	response.Release()
}

// Read records whom the connection waits for: a silent model may take any
// time, and a reader may not.
func (s *eventStream) Read(p []byte) (int, error) {
	x := s.exchange
	defer x.conn.enter(sending)
	if s.read == len(x.reply) {
		x.reply, s.read = x.reply[:0], 0
		x.server.lookout.watch(x.conn)
		// Those that are waiting already share a write.
		for len(x.reply) == 0 || len(x.reply) < len(p) && len(s.responses) > 0 {
			response, ok := s.next()
			if !ok {
				break
			}
			s.add(&response)
		}
		if len(x.reply) == 0 {
			return 0, io.EOF
		}
	}
	n := copy(p, x.reply[s.read:])
	s.read += n
	return n, nil
}

// Close is called by fasthttp however the response ends, before the exchange is released.
func (s *eventStream) Close() error {
	s.end()
	return nil
}
