package onnx

import (
	"errors"
	"regexp"
	"strings"
	"sync"

	"neso/internal/infer"
	"neso/internal/native/ort"
)

var (
	// sourceLocation matches the file, line and C++ signature that lead many of the
	// runtime's messages. They tell a user nothing.
	sourceLocation = lazyRegexp(`(?:/[\w.+-]+)+\.(?:cc|cpp|h):\d+ [^(\n]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^\]]*\])? ?`)
	// aboutInputs matches how kernels complain of the shapes or indices that they
	// were given, which most of them report as a general failure.
	aboutInputs = lazyRegexp(`(?i)broadcast|shape|dimension|mismatch|out of (?:data )?(?:bounds|range)`)
)

// lazyRegexp keeps compiling out of the server's start.
func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// tidy makes one readable line of a message from the runtime.
func tidy(err error) error {
	native, ok := errors.AsType[*ort.Error](err)
	if !ok {
		return err
	}
	message := sourceLocation().ReplaceAllString(native.Message, "")
	return errors.New(strings.TrimSuffix(strings.Join(strings.Fields(message), " "), "."))
}

// runError tells inputs that the graph cannot take from a failure of the runtime.
func runError(model string, err error) error {
	native, ok := errors.AsType[*ort.Error](err)
	if !ok {
		return err
	}
	cause := tidy(err)
	// What comes before names the node, which may be a Shape or a Reshape.
	_, complaint, _ := strings.Cut(cause.Error(), "Status Message:")
	if native.InvalidArgument || aboutInputs().MatchString(complaint) {
		return infer.Errorf(infer.InvalidArgument, "model %s cannot run on these inputs: %w; check their shapes and values", infer.Quote(model), cause)
	}
	return infer.Errorf(infer.Internal, "model %s failed in ONNX Runtime: %w", infer.Quote(model), cause)
}
