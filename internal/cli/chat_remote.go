package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	"neso/internal/infer"
	"neso/internal/repository"
)

// A chatError is an error in OpenAI's shape.
type chatError struct {
	Message string
	// Code is a string or null from Neso, and a number from some other servers.
	Code any
}

func (e *chatError) Error() string { return e.Message }

// checkChats fails before the user has typed anything if the server has no such language model.
func (r *remote) checkChats(model string) error {
	var listing struct{ Data []struct{ ID string } }
	if err := r.call(http.MethodGet, "/v1/models", nil, &listing); err != nil {
		if failure, ok := errors.AsType[*statusError](err); ok && (failure.status == http.StatusNotFound || failure.status == http.StatusBadRequest) {
			return fmt.Errorf("the server at %s does not have OpenAI's routes; give --url the HTTP port of a Neso server, without /v1", r.base.Redacted())
		}
		return err
	}
	var names []string
	for _, listed := range listing.Data {
		names = append(names, listed.ID)
	}
	// The list leaves out NAME:VERSION for a model that serves one version.
	if slices.Contains(names, model) || r.call(http.MethodGet, "/v1/models/"+url.PathEscape(model), nil, nil) == nil {
		return nil
	}
	others := "add one with 'neso pull'"
	if len(names) > 0 {
		others = "its language models are " + repository.QuoteNames(names)
	}
	rows, _ := r.index() // it only adds detail
	rows = slices.DeleteFunc(rows, func(row modelRow) bool { return row.Name != model })
	switch {
	case len(rows) == 0:
		return fmt.Errorf("the server has no model %s; %s", infer.Quote(model), others)
	case slices.ContainsFunc(rows, func(row modelRow) bool { return row.State == "READY" }):
		return fmt.Errorf("model %s is not a language model; %s", infer.Quote(model), others)
	default:
		last := rows[len(rows)-1]
		return fmt.Errorf("model %s is not ready (%s); 'neso model load' loads it, or restart the server",
			infer.Quote(model), cmp.Or(last.Reason, last.State, "it has not been loaded"))
	}
}

// streamChat hands show each piece of an answer, and returns its finish reason.
func (r *remote) streamChat(ctx context.Context, body map[string]any, show func(string) error) (finish string, err error) {
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = errInterrupted
		}
	}()
	encoded, err := json.Marshal(body)
	if err != nil {
		return "", err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.base.String()+"/v1/chat/completions", bytes.NewReader(encoded))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/json")
	// The server may close a connection while the user thinks, and a POST is not retried.
	request.Close = true
	response, err := r.client.Do(request)
	if err != nil {
		return "", r.noAnswer(err)
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return readChatEvents(response.Body, show)
	}
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswerSize)) // the status is enough without it
	var failure struct{ Error *chatError }
	if json.Unmarshal(text, &failure) == nil && failure.Error != nil {
		return "", failure.Error
	}
	return "", fmt.Errorf("%s answered %s with %s", r.base.Redacted(), response.Status, infer.Quote(string(text)))
}

func readChatEvents(body io.Reader, show func(string) error) (finish string, err error) {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxAnswerSize)
	for lines.Scan() {
		data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data:"))
		if data = bytes.TrimSpace(data); !isData {
			continue
		}
		if string(data) == "[DONE]" {
			return finish, nil
		}
		var chunk struct {
			Error   *chatError
			Choices []struct {
				Delta        struct{ Content string }
				FinishReason string `json:"finish_reason"`
			}
		}
		if err := json.Unmarshal(data, &chunk); err != nil {
			return "", fmt.Errorf("the server sent %s, which is no part of an answer", infer.Quote(string(data)))
		}
		if chunk.Error != nil {
			return "", chunk.Error
		}
		for _, choice := range chunk.Choices {
			finish = cmp.Or(choice.FinishReason, finish)
			if err := show(choice.Delta.Content); err != nil {
				return "", err
			}
		}
	}
	return "", errors.New("the connection closed before the answer was complete; see the server's log")
}
