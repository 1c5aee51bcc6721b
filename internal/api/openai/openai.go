// Package openai serves OpenAI's API from any model with the tensors in package llm.
// It turns bodies into replies; package httpapi carries them.
package openai

import (
	"context"
	"io"
	"strconv"
	"strings"

	"neso/internal/api"
	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/llm/chat"
)

// A Renderer applies chat templates, as a chat.Renderer does.
type Renderer interface {
	Warm()
	Render(context.Context, *llm.Traits, *chat.Request) (*chat.Prompt, error)
}

// A Service answers the routes under /v1. No method keeps the body that it is given,
// and each cancels its work when its context ends. Failure spells their errors.
type Service struct {
	Models    api.LanguageServer
	Templates Renderer
}

// A Reply is a JSON body, or else server-sent events.
type Reply struct {
	Body []byte
	// Events must be closed. A model runs only a little ahead of their reader.
	Events io.ReadCloser
}

// withModel holds the version that a client's name stands for while answer runs. If
// that gives events, releasing the version is left to them.
func (s *Service) withModel(ctx context.Context, name string, answer func(*model) (Reply, error)) (reply Reply, err error) {
	held, err := s.Models.HoldLanguageModel(ctx, name, infer.Latest)
	// A model's own name may look like a version of another, and comes first.
	if base, version, ok := cutVersion(name); ok && infer.CodeOf(err) == infer.NotFound {
		held, err = s.Models.HoldLanguageModel(ctx, base, version)
	}
	switch {
	case err == nil:
	case infer.CodeOf(err) == infer.NotFound:
		return Reply{}, &refusal{"model", modelNotFound, err}
	case infer.CodeOf(err) == infer.InvalidArgument:
		return Reply{}, &refusal{"model", invalidValue, err}
	default:
		return Reply{}, err
	}
	m := newModel(name, held)
	defer func() {
		if reply.Events == nil {
			m.release()
		}
	}()
	return answer(m)
}

// cutVersion splits a name such as "chat:3".
func cutVersion(name string) (base string, version int64, ok bool) {
	at := strings.LastIndexByte(name, ':')
	number, err := strconv.ParseUint(name[at+1:], 10, 63)
	return name[:max(at, 0)], int64(number), at > 0 && err == nil
}

func withVersion(name string, version int64) string {
	return name + ":" + strconv.FormatInt(version, 10)
}
