package client

import (
	"maps"
	"math"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// A Request is one inference. No call changes it, or keeps any of it after returning.
type Request struct {
	Model string
	// Version is a number, or empty for the highest that is ready.
	Version string
	// ID comes back in each response. It is optional.
	ID     string
	Inputs []Tensor
	// Outputs are those wanted, or empty for all.
	Outputs []RequestedOutput
	// Sequence is for a model that keeps state between requests.
	Sequence Sequence
	// Priority is a level of the model's queue, where 1 is the highest and 0 its default.
	Priority int
	// QueueTimeout bounds the wait in that queue, if the model allows. The context bounds the call.
	QueueTimeout time.Duration
	// Parameters go to the model. Each is a string, a bool, an integer or a finite float.
	Parameters map[string]any
	// Header adds to Options.Header, as for a traceparent. For a name in both, this one wins.
	Header http.Header
}

// A RequestedOutput names an output that is wanted.
type RequestedOutput struct {
	Name string
	// Classes, if above 0, asks for the best so many classes in place of the scores. They come
	// as [Bytes] of the form "score:index" or "score:index:label".
	Classes int
}

// A Sequence is a request's place among those that share a model's state. The zero value is none.
type Sequence struct {
	// ID tells this sequence from the others that are open. It is not 0.
	ID uint64
	// Name replaces ID, for a model that takes its ids as text.
	Name string
	// Start and End mark the first request and the last.
	Start, End bool
}

// A parameter's value is a bool, an int64, a uint64 beyond that, a finite float64 or a string.
type parameter struct {
	key   string
	value any
}

// prepare checks a request, and returns all that travels as its parameters.
func (r *Request) prepare() ([]parameter, error) {
	if err := checkModel(r.Model); err != nil {
		return nil, err
	}
	valid := utf8.ValidString(r.ID) && utf8.ValidString(r.Version)
	for i := range r.Inputs {
		if _, err := r.Inputs[i].count(); err != nil {
			return nil, failure(ErrInvalid, "input %q: %v", r.Inputs[i].Name, err)
		}
		valid = valid && utf8.ValidString(r.Inputs[i].Name)
	}
	for _, output := range r.Outputs {
		if output.Classes < 0 {
			return nil, failure(ErrInvalid, "output %q: Classes is negative", output.Name)
		}
		valid = valid && utf8.ValidString(output.Name)
	}
	if err := checkHeader(r.Header); err != nil {
		return nil, err
	}
	parameters, err := r.schedulingParameters()
	if err == nil && len(r.Parameters) > 0 {
		parameters, err = appendUserParameters(parameters, r.Parameters)
	}
	for _, p := range parameters {
		text, _ := p.value.(string)
		valid = valid && utf8.ValidString(p.key) && utf8.ValidString(text)
	}
	if !valid {
		return nil, failure(ErrInvalid, "an id, a name or a parameter is not UTF-8; send such bytes in a tensor")
	}
	return parameters, err
}

func checkModel(name string) error {
	if name == "" || name == "." || name == ".." || !utf8.ValidString(name) {
		return failure(ErrInvalid, "expected a model's name, got %q", name)
	}
	return nil
}

func (r *Request) schedulingParameters() (parameters []parameter, _ error) {
	if s := r.Sequence; s != (Sequence{}) {
		if (s.ID == 0) == (s.Name == "") {
			return nil, failure(ErrInvalid, "a sequence needs an ID or a Name, and not both")
		}
		id := any(s.Name)
		if s.ID != 0 {
			id = wholeNumber(s.ID)
		}
		parameters = []parameter{{"sequence_id", id}, {"sequence_start", s.Start}, {"sequence_end", s.End}}
	}
	if r.Priority < 0 || r.QueueTimeout < 0 {
		return nil, failure(ErrInvalid, "Priority or QueueTimeout is negative")
	}
	if r.Priority > 0 {
		parameters = append(parameters, parameter{"priority", int64(r.Priority)})
	}
	if r.QueueTimeout > 0 {
		parameters = append(parameters, parameter{"timeout", max(1, r.QueueTimeout.Microseconds())})
	}
	return parameters, nil
}

// wholeNumber prefers int64, which is all that Triton's gRPC takes in most places.
func wholeNumber(n uint64) any {
	if n <= math.MaxInt64 {
		return int64(n)
	}
	return n
}

var reservedParameters = []string{"sequence_id", "sequence_start", "sequence_end", "priority", "timeout", "binary_data_output"}

func appendUserParameters(parameters []parameter, given map[string]any) ([]parameter, error) {
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if slices.Contains(reservedParameters, key) || strings.HasPrefix(key, "triton_") {
			return nil, failure(ErrInvalid, "the parameter %q is the protocol's own; rename it, or set the request's sequence, priority or queue timeout", key)
		}
		p := parameter{key: key}
		switch v := reflect.ValueOf(given[key]); {
		case v.Kind() == reflect.String:
			p.value = v.String()
		case v.Kind() == reflect.Bool:
			p.value = v.Bool()
		case v.CanInt():
			p.value = v.Int()
		case v.CanUint():
			p.value = wholeNumber(v.Uint())
		case v.CanFloat() && !math.IsNaN(v.Float()) && !math.IsInf(v.Float(), 0):
			p.value = v.Float()
		default:
			return nil, failure(ErrInvalid, "parameter %q: expected a string, a bool, an integer or a finite float, got a %T", key, given[key])
		}
		parameters = append(parameters, p)
	}
	return parameters, nil
}
