package openai

import "io"

// events are a generation as server-sent events. They take a response only when the
// last has been read, so a slow reader holds the model back.
type events struct {
	*generation
	head    []byte // what every chunk begins with
	pending []byte
	read    int // how much of pending has gone
	ended   bool
}

// beginEvents waits for the first response, so that a refusal can still have its status.
func beginEvents(g *generation) (reply Reply, err error) {
	defer func() {
		if reply.Events == nil {
			g.close()
		}
	}()
	e := &events{generation: g, head: append([]byte("data: "), g.job.head(g.model, g.job.chunkObject)...)}
	g.emit = e.addChunk
	if err := g.step(); err != nil {
		return Reply{}, err
	}
	return Reply{Events: e}, nil
}

func (e *events) addChunk(d *delta) {
	e.pending = append(append(e.pending, e.head...), '[')
	e.pending = append(e.job.appendWholeChoice(e.pending, d), ']')
	if e.job.includeUsage {
		e.pending = append(e.pending, `,"usage":null`...)
	}
	e.pending = append(e.pending, "}\n\n"...)
}

func (e *events) Read(p []byte) (int, error) {
	if e.read == len(e.pending) {
		e.pending, e.read = e.pending[:0], 0
	}
	// Responses that are waiting already share a write.
	for e.read == 0 && !e.ended && (len(e.pending) == 0 || len(e.pending) < len(p) && (e.ready() || e.done())) {
		e.produce()
	}
	if len(e.pending) == 0 {
		return 0, io.EOF
	}
	n := copy(p, e.pending[e.read:])
	e.read += n
	return n, nil
}

func (e *events) produce() {
	if e.done() {
		if used := total(e.usages); e.job.includeUsage && used.known() {
			e.pending = append(append(e.pending, e.head...), "[]"...)
			e.pending = append(used.appendTo(e.pending), "}\n\n"...)
		}
	} else if err := e.step(); err != nil {
		e.cancel()
		_, body := Failure(err)
		e.pending = append(append(append(e.pending, "data: "...), body...), "\n\n"...)
	} else {
		return
	}
	e.pending, e.ended = append(e.pending, "data: [DONE]\n\n"...), true
}

func (e *events) Close() error {
	e.close()
	return nil
}
