package worker

import (
	"context"
	"encoding/json"

	"neso/internal/infer"
)

// Methods are the calls that one side serves, by name.
type Methods map[string]Method

// A Method serves a call, on a goroutine of its own. If the caller wants no
// return, it runs in order with the frames around it, and must be quick.
type Method func(ctx context.Context, args json.RawMessage) (result any, err error)

// Handle makes a Method of a function of decoded arguments.
func Handle[Args any](serve func(context.Context, Args) (any, error)) Method {
	return func(ctx context.Context, encoded json.RawMessage) (any, error) {
		var args Args
		if len(encoded) > 0 {
			if err := json.Unmarshal(encoded, &args); err != nil {
				return nil, infer.Invalidf("%w", err)
			}
		}
		return serve(ctx, args)
	}
}

type call struct {
	ID     uint64          `json:"id"`
	Method string          `json:"method"`
	Args   json.RawMessage `json:"args,omitempty"`
}

type returned struct {
	ID     uint64          `json:"id"`
	Result json.RawMessage `json:"result,omitempty"`
	Error  *wireError      `json:"error,omitempty"`
}

// Call runs a method of the other side, and decodes what it returns into result,
// which may be nil.
func (l *Link) Call(ctx context.Context, method string, args, result any) error {
	reply := make(chan returned, 1)
	l.mu.Lock()
	id := l.nextID()
	l.awaiting[id] = reply
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.awaiting, id)
	}()
	if err := l.sendCall(id, method, args); err != nil {
		return err
	}

	var r returned
	select {
	case r = <-reply:
	case <-ctx.Done():
		return ctx.Err()
	case <-l.life.Done():
		if len(reply) == 0 {
			return context.Cause(l.life)
		}
		r = <-reply // its last words
	}
	if r.Error != nil || result == nil || len(r.Result) == 0 {
		return r.Error.err()
	}
	return json.Unmarshal(r.Result, result)
}

// Notify is Call with no return.
func (l *Link) Notify(method string, args any) error { return l.sendCall(0, method, args) }

func (l *Link) sendCall(id uint64, method string, args any) error {
	encoded, err := json.Marshal(args)
	if err == nil {
		l.sendJSON(frameCall, call{id, method, encoded})
	}
	return err
}

func (l *Link) sendJSON(kind frameKind, body any) {
	encoded, _ := json.Marshal(body) // its parts are encoded already
	l.socket.send(endFrame(append(beginFrame(nil, kind), encoded...), 0), nil)
}

func (l *Link) receiveCall(body []byte) error {
	var c call
	if json.Unmarshal(body, &c) != nil {
		return errMalformed
	}
	method := l.methods[c.Method]
	if method == nil {
		method = func(context.Context, json.RawMessage) (any, error) {
			return nil, infer.Errorf(infer.Unsupported, "there is no method %s", infer.Quote(c.Method))
		}
	}
	if c.ID == 0 {
		_, _ = method(l.life, c.Args) // nobody is waiting to hear
		return nil
	}
	l.owed.Add(1)
	go func() {
		defer l.owed.Add(-1)
		r := returned{ID: c.ID}
		result, err := method(l.life, c.Args)
		if err == nil {
			r.Result, err = json.Marshal(result)
		}
		r.Error = toWire(err)
		l.sendJSON(frameReturn, r)
	}()
	return nil
}

func (l *Link) receiveReturn(body []byte) error {
	var r returned
	if json.Unmarshal(body, &r) != nil {
		return errMalformed
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if reply := l.awaiting[r.ID]; reply != nil {
		delete(l.awaiting, r.ID)
		reply <- r
	}
	return nil
}
