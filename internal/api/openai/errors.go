package openai

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"neso/internal/infer"
)

// The values of an error's "code".
const (
	invalidJSON           = "invalid_json"
	invalidType           = "invalid_type"
	invalidValue          = "invalid_value"
	missingParameter      = "missing_required_parameter"
	unknownParameter      = "unknown_parameter"
	unsupportedParameter  = "unsupported_parameter"
	modelNotFound         = "model_not_found"
	contextLengthExceeded = "context_length_exceeded"
	queueFull             = "queue_full"
	invalidAPIKey         = "invalid_api_key"
)

// A refusal is an error with the field that it is about, and a code. Either may be empty.
type refusal struct {
	param, code string
	error
}

func (r *refusal) Unwrap() error { return r.error }

func refuse(param, code, format string, args ...any) error {
	return &refusal{param, code, infer.Invalidf(format, args...)}
}

// explain adds a code to a model's error. Only its words come through a worker or a
// Python model, so it goes by those that vLLM and Triton use. prompt names that field.
func explain(err error, prompt string) error {
	switch {
	case isQueueFull(err):
		return &refusal{"", queueFull, err}
	case infer.CodeOf(err) == infer.InvalidArgument && strings.Contains(err.Error(), "context length"):
		return &refusal{prompt, contextLengthExceeded, err}
	default:
		return err
	}
}

func isQueueFull(err error) bool {
	return infer.CodeOf(err) == infer.Unavailable && strings.Contains(err.Error(), "Exceeds maximum queue size")
}

// Failure returns the status and the body that answer with err.
func Failure(err error) (status int, body []byte) {
	// OpenAI's clients retry from 500 up, so what would only fail again stays below.
	switch infer.CodeOf(err) {
	case infer.InvalidArgument, infer.Unsupported, infer.AlreadyExists, infer.Cancelled:
		status = http.StatusBadRequest
	case infer.Forbidden:
		status = http.StatusForbidden
	case infer.NotFound:
		status = http.StatusNotFound
	case infer.Unavailable:
		status = http.StatusServiceUnavailable
	case infer.DeadlineExceeded:
		status = http.StatusGatewayTimeout
	default:
		status = http.StatusInternalServerError
	}
	if r, ok := errors.AsType[*refusal](err); ok {
		return status, errorBody(status, err.Error(), r.param, r.code)
	}
	return status, ErrorBody(status, err.Error())
}

// ErrorBody spells a refusal that is about no field, such as that of a route.
func ErrorBody(status int, message string) []byte { return errorBody(status, message, "", "") }

// KeyErrorBody spells the refusal of a request that has no valid API key.
func KeyErrorBody(message string) []byte {
	return errorBody(http.StatusUnauthorized, message, "", invalidAPIKey)
}

func errorBody(status int, message, param, code string) []byte {
	type detail struct {
		Message string  `json:"message"`
		Type    string  `json:"type"`
		Param   *string `json:"param"`
		Code    *string `json:"code"`
	}
	d := detail{Message: message, Type: "invalid_request_error"}
	if status >= http.StatusInternalServerError {
		d.Type = "server_error"
	}
	if param != "" {
		d.Param = &param
	}
	if code != "" {
		d.Code = &code
	}
	body, _ := json.Marshal(map[string]detail{"error": d}) // strings always encode
	return body
}
