package diff

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"neso/internal/api/httpapi/codec"
	"neso/internal/infer"
	"neso/internal/perf/kserve"
	"neso/internal/tensor"
)

// A recorded request is the JSON body of an infer call, on one line. It may have these keys too,
// which servers pass over.
const (
	modelKey  = "model_name"
	binaryKey = "binary_tensors" // in base64, the bytes that would follow the JSON
	formatKey = "format_version"

	formatVersion = 1
)

// A Recording holds the requests of some files.
type Recording struct {
	byModel map[string][]exchange // those under "" are for any
	open    map[sequenceKey]int   // where in byModel each unfinished sequence is
}

type sequenceKey struct {
	model string
	id    any
}

// ReadRecording reads files of requests, one a line.
func ReadRecording(paths []string) (*Recording, error) {
	r := newRecording()
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err == nil {
			err = r.add(path, text)
		}
		if err != nil {
			return nil, err
		}
	}
	return r, nil
}

func newRecording() *Recording {
	return &Recording{byModel: map[string][]exchange{}, open: map[sequenceKey]int{}}
}

func (r *Recording) add(path string, text []byte) error {
	number, empty := 0, true
	for line := range bytes.Lines(bytes.TrimPrefix(text, []byte("\ufeff"))) {
		number++
		if line = bytes.TrimSpace(line); len(line) == 0 {
			continue
		}
		label := fmt.Sprintf("%s:%d", path, number)
		request, err := decodeLine(line)
		if err != nil {
			return fmt.Errorf("%s: %w", label, err)
		}
		r.addRequest(label, request)
		empty = false
	}
	if empty {
		return fmt.Errorf("%s has no requests; expected the JSON body of one on each line", path)
	}
	return nil
}

func decodeLine(line []byte) (*infer.Request, error) {
	request := new(infer.Request)
	var members []codec.Member
	root, err := codec.Parse(line)
	if err == nil {
		members, err = root.Members("an object")
	}
	if err != nil {
		return nil, fmt.Errorf("%w; each line must be a whole request, and perf_analyzer's files go to --input-data", errors.Unwrap(err))
	}
	var binary []byte
	for _, member := range members {
		switch member.Key {
		case modelKey:
			request.Model, err = member.Value.Text("a string")
		case binaryKey:
			var text string
			if text, err = member.Value.Text("a string"); err == nil {
				binary, err = base64.StdEncoding.DecodeString(text)
			}
		case formatKey:
			if version, _, failed := member.Value.Elements(tensor.Uint8); failed != nil || !bytes.Equal(version, []byte{formatVersion}) {
				err = fmt.Errorf("expected %d; the file may be from a later Neso", formatVersion)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("%q: %w", member.Key, err)
		}
	}
	var decoder codec.Decoder
	if err := decoder.Decode(request, line, binary, math.MaxInt32); err != nil {
		return nil, err
	}
	if len(decoder.Spans()) > 0 {
		return nil, errors.New("the request uses shared memory, which a recording does not hold; write its tensors as 'data'")
	}
	for _, t := range request.Inputs {
		if err := t.Check(); err != nil {
			return nil, fmt.Errorf("input %s: %w", infer.Quote(t.Name), err)
		}
	}
	return request, nil
}

// addRequest gathers each sequence's steps, which a log has among those of others.
func (r *Recording) addRequest(label string, request *infer.Request) {
	s := step{label: label, start: request.Sequence.Start, Request: kserve.Request{
		ID: request.ID, Inputs: request.Inputs, Outputs: request.Outputs, Parameters: request.Parameters,
	}}
	if request.Priority > 0 {
		s.Parameters = append(s.Parameters, infer.Parameter{Key: "priority", Value: int64(min(request.Priority, math.MaxInt64))})
	}
	if request.Timeout > 0 {
		s.Parameters = append(s.Parameters, infer.Parameter{Key: "timeout", Value: request.Timeout.Microseconds()})
	}
	key, all := sequenceKey{request.Model, request.Sequence.ID}, r.byModel[request.Model]
	at, open := r.open[key]
	if !open {
		at, all = len(all), append(all, exchange{})
	}
	all[at].steps = append(all[at].steps, s)
	r.byModel[key.model] = all
	if key.id == nil {
		return
	}
	if !open {
		_, text := key.id.(string)
		all[at].id, r.open[key] = newSequenceID(text), at
	}
	if request.Sequence.End {
		delete(r.open, key)
	}
}

// A Replay is a request, or a whole sequence, that is worth sending again.
type Replay struct {
	model string
	exchange
}

// WriteRecording writes what ReadRecording reads.
func WriteRecording(w io.Writer, replays []Replay) error {
	for _, replay := range replays {
		for i := range replay.steps {
			if _, err := w.Write(encodeLine(replay.model, replay.request(i))); err != nil {
				return err
			}
		}
	}
	return nil
}

func encodeLine(model string, request kserve.Request) []byte {
	head := codec.AppendRequestHead(nil, request.Parameters)
	head = fmt.Appendf(head, "%q:%d,%q:%s,", formatKey, formatVersion, modelKey, codec.AppendString(nil, model))
	if request.ID != "" {
		head = fmt.Appendf(head, `"id":%s,`, codec.AppendString(nil, request.ID))
	}
	line, err := codec.AppendRequestTail(slices.Clip(head), request.Inputs, false, request.Outputs, false)
	if err != nil { // it has bytes that are no text
		var binary []byte
		for _, t := range request.Inputs {
			binary = append(binary, t.Data...)
		}
		head = fmt.Appendf(head, `%q:"%s",`, binaryKey, base64.StdEncoding.EncodeToString(binary))
		line, _ = codec.AppendRequestTail(head, request.Inputs, true, request.Outputs, false) // only JSON tensors can fail
	}
	return append(line, '\n')
}
