package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
)

func (t *httpTransport) inferStream(ctx context.Context, r *Request, yield func(*Response) bool) error {
	parameters, err := r.prepare()
	if err != nil {
		return err
	}
	q := modelQuery("", r.Model, r.Version, "")
	q.header = r.Header
	model, err := ask[ModelMetadata](ctx, t, q)
	if err != nil {
		return err
	}
	body, err := generateBody(r, parameters, model)
	if err != nil {
		return err
	}
	request, err := t.newRequest(ctx, http.MethodPost, q.path+"/generate_stream", bytes.NewReader(body), r.Header)
	if err != nil {
		return err
	}
	stream, err := t.send(request)
	if err != nil {
		return err
	}
	defer stream.Body.Close()
	lines := bufio.NewScanner(stream.Body)
	lines.Buffer(nil, t.limit)
	// After a failure, the whole lines that came are events, and what there is of the next is not.
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		return bufio.ScanLines(data, atEOF && lines.Err() == nil)
	})
	for lines.Scan() {
		event, ok := bytes.CutPrefix(lines.Bytes(), []byte("data:"))
		if !ok {
			continue
		}
		response, err := decodeEvent(event, r, model)
		if err != nil {
			return err
		}
		if !response.empty() && !yield(response) {
			return nil
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return t.tooLarge()
	case err != nil:
		return t.lost(ctx, err)
	}
	return nil
}

func findTensor(declared []TensorMetadata, name string) (TensorMetadata, bool) {
	if i := slices.IndexFunc(declared, func(t TensorMetadata) bool { return t.Name == name }); i >= 0 {
		return declared[i], true
	}
	return TensorMetadata{}, false
}

// generateBody refuses whatever the route would drop or misread, as it says nothing of that.
func generateBody(r *Request, parameters []parameter, model *ModelMetadata) ([]byte, error) {
	cannot := func(what string) error {
		return failure(ErrUnsupported, "a stream over HTTP cannot carry %s; use gRPC", what)
	}
	if r.Sequence != (Sequence{}) || r.Priority != 0 || r.QueueTimeout != 0 {
		return nil, cannot("a sequence, a priority or a queue timeout")
	}
	for _, output := range r.Outputs {
		if _, ok := findTensor(model.Outputs, output.Name); !ok {
			return nil, failure(ErrInvalid, "there is no output %q", output.Name)
		} else if output.Classes > 0 {
			return nil, cannot("a request for classes")
		}
	}
	for _, p := range parameters {
		if _, ok := findTensor(model.Inputs, p.key); ok {
			return nil, cannot(fmt.Sprintf("the parameter %q, which has an input's name", p.key))
		}
	}
	if _, ok := findTensor(slices.Concat(model.Inputs, model.Outputs), "id"); ok && r.ID != "" {
		return nil, cannot(`an ID, as the model has a tensor named "id"`)
	}
	b := []byte{'{'}
	if r.ID != "" {
		b = appendMembers(b, []parameter{{"id", r.ID}})
	}
	if len(parameters) > 0 {
		b = append(closeList(appendMembers(append(b, `"parameters":{`...), parameters), '}'), ',')
	}
	for i := range r.Inputs {
		t := &r.Inputs[i]
		declared, ok := findTensor(model.Inputs, t.Name)
		switch {
		case !ok:
			return nil, failure(ErrInvalid, "there is no input %q", t.Name)
		case declared.Type != t.Type:
			return nil, failure(ErrInvalid, "input %q: expected %s, got %s", t.Name, declared.Type, t.Type)
		case !impliedShape(declared.Shape, t.Shape):
			return nil, cannot(fmt.Sprintf("the shape %v for input %q, which is declared as %v", t.Shape, t.Name, declared.Shape))
		}
		var err error
		if b, err = appendElements(append(appendQuoted(b, t.Name), ':'), t); err != nil {
			return nil, cannot(fmt.Sprintf("input %q, as %v", t.Name, err))
		}
		b = append(b, ',')
	}
	return closeList(b, '}'), nil
}

// impliedShape reports whether a server would find shape from the number of elements: it makes
// each variable dimension 1, except the last.
func impliedShape(declared, shape []int64) bool {
	if len(declared) != len(shape) {
		return false
	}
	for i, want := range declared {
		if want >= 0 && shape[i] != want || want < 0 && shape[i] != 1 && slices.Contains(declared[i+1:], -1) {
			return false
		}
	}
	return true
}

func decodeEvent(event []byte, r *Request, model *ModelMetadata) (*Response, error) {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(quoteNonFinite(event), &members); err != nil {
		return nil, malformed(err)
	}
	if _, failed := members["error"]; failed && len(members) == 1 {
		return nil, &Error{Kind: ErrFailed, Message: errorIn(event)}
	}
	response := &Response{Model: r.Model, ID: r.ID}
	response.Version, _ = decodeScalar(members["model_version"]).(string)
	for _, key := range [...]string{"model_name", "model_version"} {
		delete(members, key)
	}
	if r.ID != "" {
		delete(members, "id")
	}
	for _, declared := range model.Outputs {
		text, sent := members[declared.Name]
		delete(members, declared.Name)
		if !sent || len(r.Outputs) > 0 && !slices.Contains(r.Outputs, RequestedOutput{Name: declared.Name}) {
			continue
		}
		output, err := decodeElements(declared, text)
		if err != nil {
			return nil, malformed(fmt.Errorf("output %q: %w", declared.Name, err))
		}
		response.Outputs = append(response.Outputs, output)
	}
	for key, text := range members {
		response.setParameter(key, decodeScalar(text))
	}
	if err := response.check(); err != nil {
		return nil, malformed(err)
	}
	return response, nil
}
