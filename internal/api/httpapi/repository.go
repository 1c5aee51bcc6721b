package httpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"neso/internal/api"
	"neso/internal/infer"
)

// An indexEntry leaves out what is not known: a model never loaded has only a name.
type indexEntry struct {
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	State   string `json:"state,omitempty"`
	Reason  string `json:"reason,omitempty"`
}

func (x *exchange) index() error {
	var request struct {
		Ready bool `json:"ready"`
	}
	if err := x.readJSON(&request, `{"ready":true}`); err != nil {
		return err
	}
	index, err := x.server.api.Index(request.Ready)
	if err != nil {
		return err
	}
	entries := []indexEntry{}
	for _, model := range index.GetModels() {
		entries = append(entries, indexEntry{model.GetName(), model.GetVersion(), model.GetState(), model.GetReason()})
	}
	if x.reply, err = json.Marshal(entries); err != nil {
		return err
	}
	x.send(jsonType, x.reply)
	return nil
}

func (x *exchange) load() error {
	override, err := x.readOverride()
	if err != nil {
		return x.aboutModel(err)
	}
	x.server.lookout.watch(x.conn)
	return x.server.api.Load(x.conn.ctx, x.model, override)
}

func (x *exchange) readOverride() (override infer.Override, err error) {
	var request struct {
		Parameters map[string]json.RawMessage `json:"parameters"`
	}
	if err := x.readJSON(&request, `{"parameters":{"config":"..."}}`); err != nil {
		return override, err
	}
	for _, key := range slices.Sorted(maps.Keys(request.Parameters)) {
		value, err := loadParameter(key, request.Parameters[key])
		if err != nil {
			return override, err
		}
		if err := api.SetLoadParameter(&override, key, value); err != nil {
			return override, err
		}
	}
	return override, nil
}

// loadParameter decodes a file's bytes, or any other parameter's string.
func loadParameter(key string, value json.RawMessage) (any, error) {
	if value[0] != '"' {
		return nil, infer.Invalidf("load parameter %s: expected a string (the config's JSON as text, or a file in base64), got %s", infer.Quote(key), infer.Quote(string(value)))
	}
	if !strings.HasPrefix(key, api.FilePrefix) {
		var text string
		err := json.Unmarshal(value, &text)
		return text, err
	}
	var content []byte
	if err := json.Unmarshal(value, &content); err != nil {
		return nil, infer.Invalidf("load parameter %s: expected the file in base64: %w", infer.Quote(key), err)
	}
	return content, nil
}

func (x *exchange) unload() error {
	var request struct {
		Parameters struct {
			Dependents bool `json:"unload_dependents"`
		} `json:"parameters"`
	}
	if err := x.readJSON(&request, `{"parameters":{"unload_dependents":true}}`); err != nil {
		return x.aboutModel(err)
	}
	x.server.lookout.watch(x.conn)
	return x.server.api.Unload(x.conn.ctx, x.model, request.Parameters.Dependents)
}

// readJSON decodes a body that may be empty. The example shows a right one in errors.
func (x *exchange) readJSON(into any, example string) error {
	body, err := x.body(0)
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	if err != nil || len(body) == 0 {
		return err
	}
	err = json.Unmarshal(body, into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		place := "the body"
		if mismatch.Field != "" {
			place = infer.Quote(mismatch.Field)
		}
		return infer.Invalidf("expected a body such as %s, got a JSON %s for %s", example, mismatch.Value, place)
	}
	if err != nil {
		return infer.Invalidf("expected a body such as %s: %w", example, err)
	}
	return nil
}
