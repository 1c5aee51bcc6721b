package llama

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"unsafe"

	"neso/internal/native/libc"
)

// A Model is a GGUF's weights and vocabulary. It may be used concurrently, until Close.
type Model struct {
	lib         *Library
	handle      handle
	tensorTypes []string

	Vocabulary *Vocabulary
	// Size is the bytes of all weights, and Copied of those that are not read from the mapping.
	Size, Copied int64
	// Offloaded is the bytes of those that are on cards.
	Offloaded  int64
	Parameters int64

	TrainedLength, EmbeddingLength int
	// Window is the span of sliding-window attention, or 0.
	Window int
	// Recurrent is set if any layer keeps a state in place of a KV cache, which cannot be rewound.
	Recurrent bool
	// Encoder is set if tokens attend to later ones too.
	Encoder bool
	// Pooling is the file's, or LLAMA_POOLING_TYPE_NONE.
	Pooling int
}

// ModelOptions say how to load a model.
type ModelOptions struct {
	// Repack copies weights into the layout that this CPU multiplies fastest, where it has one.
	Repack bool
	// Offload is nil for the CPU.
	Offload *Offload
}

// LoadModel maps a GGUF, whose parts are at paths.
func (l *Library) LoadModel(ctx context.Context, paths []string, options ModelOptions) (*Model, error) {
	if len(paths) == 0 {
		return nil, errors.New("no GGUF file was named")
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	names := make([]*byte, len(paths))
	for i, path := range paths {
		names[i] = libc.CString(path)
		pinner.Pin(names[i])
	}
	noDevices := new(handle)
	pinner.Pin(noDevices)

	params := l.modelDefaults().value
	params.devices, params.n_gpu_layers = uintptr(unsafe.Pointer(noDevices)), 0
	params.load_mode, params.use_extra_bufts = LLAMA_LOAD_MODE_MMAP, options.Repack
	params.progress_callback = progressCallback()
	if options.Offload != nil {
		if err := options.Offload.apply(&params, l.card, &pinner); err != nil {
			return nil, err
		}
	}

	m := &Model{lib: l}
	log := transcript{cancelled: func() bool { return ctx.Err() != nil }}
	log.record(func() { m.handle = l.loadModel(&names[0], uintptr(len(names)), params) })
	if m.handle == 0 {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return nil, log.failure("llama.cpp could not load the model")
	}
	m.tensorTypes = log.tensorTypes()
	m.Copied, m.Offloaded = log.allocated()
	if err := m.describe(); err != nil {
		m.Close()
		return nil, err
	}
	if params.split_mode == LLAMA_SPLIT_MODE_TENSOR {
		// The log has one card's part.
		m.Offloaded = min(m.Size, m.Offloaded*int64(len(options.Offload.Cards)))
	}
	return m, nil
}

func (m *Model) describe() (err error) {
	l, architecture := m.lib, m.metadata("general.architecture")
	hasEncoder := l.hasEncoder.truth(m.handle)
	if l.isDiffusion.truth(m.handle) || hasEncoder && l.hasDecoder.truth(m.handle) {
		return errors.New("diffusion and encoder-decoder models are not supported, and the architecture is " + strconv.Quote(architecture))
	}
	m.Size, m.Parameters = int64(l.modelSize.call(m.handle)), int64(l.parameters.call(m.handle))
	m.TrainedLength, m.EmbeddingLength = l.trainedLength.number(m.handle), l.embeddingLength.number(m.handle)
	m.Window = l.window.number(m.handle)
	m.Recurrent = l.isRecurrent.truth(m.handle) || l.isHybrid.truth(m.handle)
	m.Encoder = hasEncoder || m.metadata(architecture+".attention.causal") == "false"
	m.Pooling, _ = strconv.Atoi(m.metadata(architecture + ".pooling_type"))
	m.Vocabulary, err = m.readVocabulary()
	return err
}

// metadata returns a short value as text, or "".
func (m *Model) metadata(key string) string {
	value := make([]byte, 128)
	length := int32(m.lib.metadata.call(m.handle, uintptr(unsafe.Pointer(libc.CString(key))), uintptr(unsafe.Pointer(&value[0])), uintptr(len(value))))
	return string(value[:max(0, min(int(length), len(value)-1))])
}

// Close frees the model and its vocabulary, after its contexts are closed.
func (m *Model) Close() { m.lib.freeModel.call(m.handle) }
