package worker

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"neso/internal/infer"
)

// extras are the fields that most messages lack.
type extras struct {
	ID            string     `json:"id,omitempty"`
	Parameters    parameters `json:"parameters,omitempty"`
	Priority      uint64     `json:"priority,omitempty"`
	Timeout       uint64     `json:"timeout,omitempty"`
	SequenceID    scalar     `json:"sequence_id,omitzero"`
	SequenceStart bool       `json:"sequence_start,omitempty"`
	SequenceEnd   bool       `json:"sequence_end,omitempty"`
	DeviceOutputs []string   `json:"device_outputs,omitempty"`
	Trace         *wireTrace `json:"trace,omitempty"`
	Model         string     `json:"model,omitempty"`
	Version       int64      `json:"version,omitempty"`
	// AsksVersion has each response to a call name the version that answered.
	AsksVersion bool       `json:"asks_version,omitempty"`
	Error       *wireError `json:"error,omitempty"`
}

func requestExtras(r *infer.Request) *extras {
	onDevice := deviceOutputs(r)
	if onDevice == nil && r.ID == "" && len(r.Parameters) == 0 && r.Priority == 0 && r.Timeout == 0 && r.Sequence == (infer.Sequence{}) {
		return nil
	}
	return &extras{
		ID: r.ID, Parameters: parameters(r.Parameters), Priority: r.Priority, Timeout: uint64(r.Timeout.Microseconds()),
		SequenceID: scalar{r.Sequence.ID}, SequenceStart: r.Sequence.Start, SequenceEnd: r.Sequence.End, DeviceOutputs: onDevice,
	}
}

func (e *extras) fill(r *infer.Request) error {
	if e == nil {
		return nil
	}
	r.Model, r.Version, r.ID, r.Parameters = e.Model, e.Version, e.ID, infer.Parameters(e.Parameters)
	r.Priority, r.Timeout = e.Priority, infer.Microseconds(e.Timeout)
	r.Sequence = infer.Sequence{Start: e.SequenceStart, End: e.SequenceEnd}
	for i := range r.Outputs {
		r.Outputs[i].OnDevice = slices.Contains(e.DeviceOutputs, r.Outputs[i].Name)
	}
	if e.SequenceID.value == nil {
		return nil
	}
	return r.SetParameter("sequence_id", e.SequenceID.value)
}

func responseExtras(response *infer.Response) *extras {
	if response.Err == nil && len(response.Parameters) == 0 {
		return nil
	}
	return &extras{Parameters: parameters(response.Parameters), Error: toWire(response.Err)}
}

type wireError struct {
	Code    infer.Code `json:"code"`
	Message string     `json:"message"`
}

func toWire(err error) *wireError {
	if err == nil {
		return nil
	}
	return &wireError{infer.CodeOf(err), err.Error()}
}

func (e *wireError) err() error {
	if e == nil {
		return nil
	}
	return infer.Errorf(e.Code, "%s", e.Message)
}

// parameters are a JSON object that keeps its order.
type parameters infer.Parameters

func (ps parameters) MarshalJSON() ([]byte, error) {
	out := []byte{'{'}
	for i, p := range ps {
		value, err := scalar{p.Value}.MarshalJSON()
		if err != nil {
			return nil, err
		}
		out = append(append(appendJSONString(comma(out, i), p.Key), ':'), value...)
	}
	return append(out, '}'), nil
}

func (ps *parameters) UnmarshalJSON(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if open, err := decoder.Token(); err != nil || open != json.Delim('{') {
		return errMalformed
	}
	for decoder.More() {
		token, err := decoder.Token()
		key, _ := token.(string)
		var value scalar
		if err != nil || decoder.Decode(&value) != nil || value.value == nil {
			return errMalformed
		}
		*ps = append(*ps, infer.Parameter{Key: key, Value: value.value})
	}
	return nil
}

// A scalar is a parameter's value. Unlike encoding/json, it keeps integers apart
// from floats, and exact. A float that JSON cannot hold becomes a string.
type scalar struct{ value any }

func (s scalar) MarshalJSON() ([]byte, error) {
	number, isFloat := s.value.(float64)
	if !isFloat {
		return json.Marshal(s.value)
	}
	text := strconv.FormatFloat(number, 'g', -1, 64)
	switch {
	case math.IsNaN(number) || math.IsInf(number, 0):
		text = strconv.Quote(text)
	case !strings.ContainsAny(text, ".e"):
		text += ".0"
	}
	return []byte(text), nil
}

func (s *scalar) UnmarshalJSON(text []byte) error {
	if signed, err := strconv.ParseInt(string(text), 10, 64); err == nil {
		s.value = signed
	} else if unsigned, err := strconv.ParseUint(string(text), 10, 64); err == nil {
		s.value = unsigned
	} else if text[0] == '{' || text[0] == '[' {
		return errMalformed
	} else {
		return json.Unmarshal(text, &s.value)
	}
	return nil
}
