package grpcapi

import (
	"cmp"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"neso/internal/infer"
)

var statusCodes = map[infer.Code]codes.Code{
	infer.InvalidArgument:  codes.InvalidArgument,
	infer.NotFound:         codes.NotFound,
	infer.Unavailable:      codes.Unavailable,
	infer.Unsupported:      codes.Unimplemented,
	infer.AlreadyExists:    codes.AlreadyExists,
	infer.Cancelled:        codes.Canceled,
	infer.DeadlineExceeded: codes.DeadlineExceeded,
	infer.Forbidden:        codes.PermissionDenied,
	infer.Unknown:          codes.Unknown,
}

// A status message travels in a header, where a byte may take three. Past 8 KiB
// of headers, gRPC's C library reports an error of its own in place of ours.
const maxStatusMessage = 2500

func statusOf(err error) error {
	message := errorText(err)
	if len(message) > maxStatusMessage {
		message = strings.ToValidUTF8(message[:maxStatusMessage], "") + "..."
	}
	return status.Error(cmp.Or(statusCodes[infer.CodeOf(err)], codes.Internal), message)
}

// errorText is never empty, which on a stream would mean success.
func errorText(err error) string {
	return cmp.Or(validText(err.Error()), "the model failed and gave no reason")
}

// validText makes text fit for a protobuf string: one byte that is not UTF-8
// would keep the whole message from being sent.
func validText(text string) string {
	return strings.ToValidUTF8(text, "\uFFFD")
}
