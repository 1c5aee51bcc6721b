package onnx

import (
	"errors"
	"strings"

	"neso/internal/infer"
	"neso/internal/lazy"
	"neso/internal/memory"
	"neso/internal/native/ort"
)

var (
	// noise matches what tells a user nothing in the runtime's messages: a source
	// path with a C++ signature, a source file with a function, the model's path,
	// and the place of a CUDA call.
	noise = lazy.Regexp(`(?:/[\w.+-]+)+\.(?:cc|cpp|h):\d+ [^(\n]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^\]]*\])? ?` +
		`|\w+\.(?:cc|cpp|h):\d+ \S+ |^Load model from .* failed:` +
		`| ; GPU=-?\d+ ; hostname=\S* ; file=\S+ ; line=\d+ ; expr=[^;\n]*;`)
	// aboutInputs matches how kernels complain of the shapes or indices that they
	// were given, which most of them report as a general failure.
	aboutInputs = lazy.Regexp(`(?i)broadcast|shape|dimension|mismatch|out of (?:data )?(?:bounds|range)`)
	// aboutMemory matches an arena that cannot grow or is at gpu_mem_limit, C++, CUDA, and cuBLAS or cuDNN.
	aboutMemory = lazy.Regexp(`Failed to allocate memory|is smaller than requested bytes|bad_alloc|out of memory|_STATUS_ALLOC_FAILED`)
)

// tidy makes one readable line of a message from the runtime.
func tidy(err error) error {
	native, ok := errors.AsType[*ort.Error](err)
	if !ok {
		return err
	}
	message := noise().ReplaceAllString(native.Message, "")
	return errors.New(strings.TrimSuffix(strings.Join(strings.Fields(message), " "), "."))
}

func lacksMemory(err error) bool {
	_, refused := errors.AsType[*memory.Shortage](err)
	return refused || aboutMemory().MatchString(err.Error())
}

// runError tells inputs that the graph cannot take from a failure of the runtime.
func runError(model string, err error) error {
	if errors.Is(err, ort.ErrNoValue) {
		return infer.Errorf(infer.Unsupported, "model %s: %w, which a response cannot carry; ask for the other outputs by name", infer.Quote(model), err)
	}
	if lacksMemory(err) {
		return infer.Errorf(infer.Unavailable, "model %s needs more memory for these inputs: %w; send smaller ones, or give the server more", infer.Quote(model), tidy(err))
	}
	native, ok := errors.AsType[*ort.Error](err)
	if !ok {
		return err
	}
	cause := tidy(err)
	// What comes before names the node, which may be a Shape or a Reshape.
	_, complaint, _ := strings.Cut(cause.Error(), "Status Message:")
	if native.InvalidArgument || aboutInputs().MatchString(complaint) {
		return infer.Invalidf("model %s cannot run on these inputs: %w; check their shapes and values", infer.Quote(model), cause)
	}
	return infer.Errorf(infer.Internal, "model %s failed in ONNX Runtime: %w", infer.Quote(model), cause)
}
