package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
)

// smallBody is the most tensor data that is copied, so that the request takes one write.
const smallBody = 12 << 10

func (t *httpTransport) infer(ctx context.Context, r *Request) (*Response, error) {
	parameters, err := r.prepare()
	if err != nil {
		return nil, err
	}
	size := 0
	for i := range r.Inputs {
		size += len(r.Inputs[i].Data)
	}
	head := make([]byte, 0, 128*(1+len(r.Inputs)+len(r.Outputs))+min(size, smallBody))
	head = appendInferJSON(head, r, parameters)
	jsonSize := len(head)

	var body io.Reader
	if size <= smallBody {
		for i := range r.Inputs {
			head = append(head, r.Inputs[i].Data...)
		}
		body = bytes.NewReader(head)
	}
	request, err := t.newRequest(ctx, http.MethodPost, modelPath(r.Model, r.Version)+"/infer", body, r.Header)
	if err != nil {
		return nil, err
	}
	if body == nil {
		lent := &loan{pieces: net.Buffers{head}}
		for i := range r.Inputs {
			lent.pieces = append(lent.pieces, r.Inputs[i].Data)
		}
		defer lent.end()
		request.Body, request.ContentLength = lent.reader(), int64(jsonSize+size)
		request.GetBody = func() (io.ReadCloser, error) { return lent.reader(), nil }
	}
	request.Header["Content-Type"] = []string{"application/octet-stream"}
	request.Header[headerLength] = []string{strconv.Itoa(jsonSize)}

	response, err := t.send(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	jsonSize, _ = strconv.Atoi(response.Header.Get(headerLength)) // without one, all of it is JSON
	answer, err := t.read(ctx, response, jsonSize)
	if err != nil {
		return nil, err
	}
	decoded, err := decodeInferBody(answer, jsonSize)
	if err != nil {
		return nil, malformed(err)
	}
	return decoded, nil
}

// A loan is a body in the caller's memory. net/http may go on reading a body after a call has
// failed, when the caller is free to change it.
type loan struct {
	mu     sync.Mutex
	pieces net.Buffers // nil once it has ended
}

type loanReader struct {
	*loan
	rest net.Buffers
}

func (l *loan) reader() io.ReadCloser { return &loanReader{l, slices.Clone(l.pieces)} }

func (l *loan) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pieces = nil
}

func (r *loanReader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pieces == nil && len(r.rest) > 0 {
		return 0, io.ErrClosedPipe
	}
	return r.rest.Read(p)
}

func (*loanReader) Close() error { return nil }

func appendInferJSON(b []byte, r *Request, parameters []parameter) []byte {
	b = append(b, '{')
	if r.ID != "" {
		b = append(appendQuoted(append(b, `"id":`...), r.ID), ',')
	}
	b = append(appendMembers(append(b, `"parameters":{`...), parameters), `"binary_data_output":true},"inputs":[`...)
	for i := range r.Inputs {
		t := &r.Inputs[i]
		b = appendQuoted(append(b, `{"name":`...), t.Name)
		b = append(append(append(b, `,"datatype":"`...), t.Type...), `","shape":[`...)
		for _, dimension := range t.Shape {
			b = append(strconv.AppendInt(b, dimension, 10), ',')
		}
		b = append(closeList(b, ']'), `,"parameters":{"binary_data_size":`...)
		b = append(strconv.AppendInt(b, int64(len(t.Data)), 10), "}},"...)
	}
	b = closeList(b, ']')
	if len(r.Outputs) > 0 {
		b = append(b, `,"outputs":[`...)
		for _, output := range r.Outputs {
			b = append(appendQuoted(append(b, `{"name":`...), output.Name), `,"parameters":{"binary_data":true`...)
			if output.Classes > 0 {
				b = strconv.AppendInt(append(b, `,"classification":`...), int64(output.Classes), 10)
			}
			b = append(b, "}},"...)
		}
		b = closeList(b, ']')
	}
	return append(b, '}')
}

// decodeInferBody returns outputs that refer to body.
func decodeInferBody(body []byte, jsonSize int) (*Response, error) {
	if jsonSize == 0 {
		jsonSize = len(body)
	} else if jsonSize < 0 || jsonSize > len(body) {
		return nil, fmt.Errorf("%s is outside the body", headerLength)
	}
	var head struct {
		Model      string `json:"model_name"`
		Version    string `json:"model_version"`
		ID         string
		Parameters map[string]json.RawMessage
		Outputs    []struct {
			TensorMetadata
			Parameters struct {
				Size int `json:"binary_data_size"`
			}
		}
	}
	if err := json.Unmarshal(body[:jsonSize], &head); err != nil {
		return nil, err
	}
	if head.Model == "" {
		return nil, errors.New("it names no model")
	}
	r := &Response{Model: head.Model, Version: head.Version, ID: head.ID, Outputs: make([]Tensor, len(head.Outputs))}
	for key, text := range head.Parameters {
		r.setParameter(key, decodeScalar(text))
	}
	rest := body[jsonSize:]
	for i, output := range head.Outputs {
		size := output.Parameters.Size
		if size < 0 || size > len(rest) {
			return nil, fmt.Errorf("output %q is outside the body", output.Name)
		}
		r.Outputs[i], rest = Tensor{Name: output.Name, Type: output.Type, Shape: output.Shape, Data: rest[:size:size]}, rest[size:]
	}
	return r, r.check()
}
