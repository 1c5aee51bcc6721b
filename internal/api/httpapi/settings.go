package httpapi

import (
	"encoding/json"
	"math"

	"neso/internal/infer"
	"neso/internal/trace"
)

func (x *exchange) traceSettings() error {
	var body map[string]json.RawMessage
	if x.http.IsPost() {
		if err := x.readJSON(&body, `{"trace_level":["TIMESTAMPS"],"trace_rate":"100"}`); err != nil {
			return err
		}
	}
	change := map[string][]string{}
	for key, value := range body {
		var ok bool
		if change[key], ok = traceValues(value); !ok {
			return infer.Invalidf("trace setting %s: expected a string, a list of strings or null, got %s", infer.Quote(key), infer.Quote(string(value)))
		}
	}
	settings, err := x.server.options.Settings.Trace(x.server.api, x.model, change)
	if err != nil {
		return err
	}
	reply := map[string]any{}
	for key, values := range settings {
		reply[key] = values[0]
	}
	reply[trace.LevelKey] = settings[trace.LevelKey]
	return x.sendJSON(reply)
}

// traceValues returns none for null. It takes a bare number too, which Triton wants quoted.
func traceValues(value json.RawMessage) (values []string, ok bool) {
	var text string
	var number json.Number
	switch {
	case json.Unmarshal(value, &values) == nil:
		return values, true
	case json.Unmarshal(value, &text) == nil:
		return []string{text}, true
	default:
		ok = json.Unmarshal(value, &number) == nil
		return []string{string(number)}, ok
	}
}

func (x *exchange) logSettings() error {
	var change map[string]any
	if x.http.IsPost() {
		if err := x.readJSON(&change, `{"log_verbose_level":1}`); err != nil {
			return err
		}
	}
	for key, value := range change {
		if number, ok := value.(float64); ok && number == math.Trunc(number) && math.Abs(number) <= math.MaxUint32 {
			change[key] = int64(number)
		}
	}
	settings, err := x.server.options.Settings.Log(change)
	if err != nil {
		return err
	}
	return x.sendJSON(settings)
}

func (x *exchange) sendJSON(value any) (err error) {
	if x.reply, err = json.Marshal(value); err == nil {
		x.send(jsonType, x.reply)
	}
	return err
}
