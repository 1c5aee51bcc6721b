// Package cloud has the contracts that managed platforms set for a container. Each
// turns a platform's request into one of the HTTP protocol's, or answers it itself.
package cloud

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"neso/internal/access"
	"neso/internal/infer"
)

// A Platform stands before the routes of an HTTP port.
type Platform interface {
	Route(Request) Call
	// BinaryType is the media type whose parameter gives the length of a request's JSON, if
	// the platform has one, and says whether replies use it too.
	BinaryType() (mediaType string, inReplies bool)
}

// A Request is what is known before the body is read.
type Request struct {
	// Path and Query are still percent-encoded.
	Method, Path, Query string
	Headers             access.Headers
}

func (r Request) reads() bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }

// A Call says how a request is answered. The zero value leaves it to the HTTP protocol as it is.
type Call struct {
	// Path, if set, is the HTTP protocol's route that answers, by the method that it takes.
	// One that changes the server is refused.
	Path string

	// Serve, if set, answers a client that may take Action.
	Serve  func(ctx context.Context, body []byte) (Reply, error)
	Action access.Action

	// Refusal, if set, answers any client.
	Refusal *Refusal

	// Status, if set, may give an error a status other than the HTTP protocol's. 0 does not.
	Status func(error) int
}

// A Reply is a success. It is JSON if it has a body and no type.
type Reply struct {
	ContentType string
	Body        []byte
}

// A Refusal is for a path or a method that the contract lacks.
type Refusal struct {
	Status         int
	Message, Allow string
}

func noRoute(r Request, routes string) Call {
	return Call{Refusal: &Refusal{Status: http.StatusNotFound, Message: fmt.Sprintf("no route for %s; this port has %s", infer.Quote(r.Path), routes)}}
}

func wrongMethod(r Request, allow string) Call {
	message := fmt.Sprintf("method %s is not allowed for %s; use %s", infer.Quote(r.Method), infer.Quote(r.Path), allow)
	return Call{Refusal: &Refusal{http.StatusMethodNotAllowed, message, allow}}
}

// failing tells err only to a client that may take the action.
func failing(action access.Action, err error) Call {
	return Call{Action: action, Serve: func(context.Context, []byte) (Reply, error) { return Reply{}, err }}
}

const (
	livePath  = "/v2/health/live"
	readyPath = "/v2/health/ready"
)

// A Kind is the body that a platform's one route for inference takes.
type Kind string

// The kinds. The last three are OpenAI's, whose bodies name the model.
const (
	Infer          Kind = "infer"
	Generate       Kind = "generate"
	GenerateStream Kind = "generate_stream"
	Chat           Kind = "chat"
	Completions    Kind = "completions"
	Embeddings     Kind = "embeddings"
)

// NamesModel reports whether a body of this kind says which model it is for.
func (k Kind) NamesModel() bool { return k == Chat || k == Completions || k == Embeddings }

// A Target is where a platform's one route for inference leads.
type Target struct {
	Kind Kind
	// Model is empty if there is no default.
	Model string
}

// call takes a version that may be empty.
func (t Target) call(r Request, version string) Call {
	switch {
	case r.Method != http.MethodPost:
		return wrongMethod(r, http.MethodPost)
	case t.Kind == Chat:
		return Call{Path: "/v1/chat/completions"}
	case t.Kind.NamesModel():
		return Call{Path: "/v1/" + string(t.Kind)}
	case t.Model == "":
		return failing(access.Infer, infer.Invalidf(
			"this server has no default model for %s; start it with --default-model NAME", infer.Quote(r.Path)))
	}
	parts := []string{"/v2/models", url.PathEscape(t.Model)}
	if version != "" {
		parts = append(parts, "versions", url.PathEscape(version))
	}
	return Call{Path: strings.Join(append(parts, string(t.Kind)), "/")}
}
