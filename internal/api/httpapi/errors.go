package httpapi

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/valyala/fasthttp"

	"neso/internal/api/httpapi/codec"
	"neso/internal/api/openai"
	"neso/internal/infer"
)

const (
	jsonType   = "application/json"
	binaryType = "application/octet-stream"
)

func statusOf(err error) int {
	switch infer.CodeOf(err) {
	case infer.InvalidArgument, infer.AlreadyExists, infer.Cancelled, infer.Unknown:
		return http.StatusBadRequest
	case infer.Forbidden:
		return http.StatusForbidden
	case infer.NotFound:
		return http.StatusNotFound
	case infer.Unavailable:
		return http.StatusServiceUnavailable
	case infer.Unsupported:
		return http.StatusNotImplemented
	case infer.DeadlineExceeded:
		return http.StatusGatewayTimeout
	default:
		return http.StatusInternalServerError
	}
}

func errorBody(message string) []byte {
	return append(codec.AppendString([]byte(`{"error":`), message), '}')
}

func refuse(ctx *fasthttp.RequestCtx, status int, message string) {
	if speaksOpenAI(ctx) {
		sendError(ctx, status, openai.ErrorBody(status, message))
	} else {
		sendError(ctx, status, errorBody(message))
	}
}

// fail answers with a handler's error.
func fail(ctx *fasthttp.RequestCtx, err error) {
	if errors.Is(err, errSlowSender) {
		refuse(ctx, http.StatusRequestTimeout, err.Error())
		return
	}
	if speaksOpenAI(ctx) {
		status, body := openai.Failure(err)
		sendError(ctx, status, body)
	} else {
		sendError(ctx, statusOf(err), errorBody(err.Error()))
	}
}

func sendError(ctx *fasthttp.RequestCtx, status int, body []byte) {
	setStatus(ctx, status)
	ctx.SetContentType(jsonType)
	ctx.Response.SetBodyRaw(body)
}

// refuseMalformed answers what fasthttp could not read as a request.
func refuseMalformed(ctx *fasthttp.RequestCtx, err error) {
	if ctx.Conn().(*conn).expired.Load() {
		fail(ctx, errSlowSender)
		return
	}
	if _, ok := errors.AsType[*fasthttp.ErrSmallBuffer](err); ok {
		refuse(ctx, http.StatusRequestHeaderFieldsTooLarge, fmt.Sprintf("the request line and headers are larger than the limit of %d bytes", maxHeaderSize))
		return
	}
	refuse(ctx, http.StatusBadRequest, "expected an HTTP/1.1 request without TLS (gRPC has its own port): "+infer.Quote(err.Error()))
}
