package onnx

import (
	"context"
	"fmt"
	"sync"

	"neso/internal/backend"
	"neso/internal/backend/batching"
	"neso/internal/config"
	"neso/internal/gpu"
	"neso/internal/native/ort"
	"neso/internal/tensor"
)

// A gpuModel has a session on each card that has an instance. It is opened only in a worker.
type gpuModel struct {
	// host serves the instances on the CPU, and has no session until there is one.
	host   *model
	source *gpuSource
	unfit  func()

	mu       sync.Mutex // held while a session opens
	sessions map[*gpu.Device]*cardSession
}

// describe opens the first card's session, as a graph may have operators that the CPU lacks.
func (m *gpuModel) describe(ctx context.Context, first *gpu.Device) error {
	session, err := m.sessionOn(ctx, first)
	if err != nil {
		return err
	}
	var found ports
	if saved := m.source.saved; saved != nil {
		found = saved.Ports
	} else if found, err = portsOf(session.Session); err != nil {
		return err
	}
	if s := m.source.settings; s.tensorRT != nil && s.profile == nil && !s.hasOwnProfile() && !found.allFixed() {
		m.source.log.Warn("TensorRT compiles again whenever a request brings a shape beyond those that it has seen; " + found.howToBound())
	}
	return found.describe(&m.host.description, m.source.log)
}

func (m *gpuModel) sessionOn(ctx context.Context, card *gpu.Device) (*cardSession, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sessions[card] == nil {
		session, err := m.source.open(ctx, card)
		if err != nil {
			return nil, err
		}
		m.sessions[card] = session
	}
	return m.sessions[card], nil
}

func (m *gpuModel) openOnHost(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.host.current != nil {
		return nil
	}
	file, err := m.source.file()
	if err != nil {
		return err
	}
	session, err := file.open(ctx, m.source.env, m.source.settings.session)
	if err != nil {
		return err
	}
	m.host.mu.Lock()
	defer m.host.mu.Unlock()
	m.host.current = newStage(session, backend.Memory{})
	return nil
}

func (m *gpuModel) Describe() config.Description { return m.host.description }

// Memory leaves the rest to the server, which measures a worker.
func (m *gpuModel) Memory() backend.Memory { return m.host.Memory() }

func (m *gpuModel) NewInstance(ctx context.Context, spec backend.InstanceSpec) (backend.Instance, error) {
	card := spec.Device
	if card == nil {
		if err := m.openOnHost(ctx); err != nil {
			return nil, err
		}
		return m.host.NewInstance(ctx, spec)
	}
	session, err := m.sessionOn(ctx, card)
	if err != nil {
		return nil, err
	}
	runner, err := m.source.env.NewRunner(m.source.settings.runConfigOn(card.Ordinal))
	if err != nil {
		return nil, err
	}
	in := &instance{model: m.host, modelName: spec.Config.GetName(), runner: runner}
	in.merger = batching.NewMerger(spec.Config, func(ctx context.Context, inputs []tensor.Tensor, outputs []string) ([]tensor.Tensor, error) {
		results, err := runner.Run(ctx, session.Session, inputs, outputs)
		if err != nil {
			return nil, m.explain(card, runError(in.modelName, err))
		}
		return results, nil
	})
	isText := map[string]bool{}
	for _, output := range m.host.description.Outputs {
		isText[output.Name] = output.Type == tensor.Bytes
	}
	err = runner.Bind(session.Session, ort.Residence{
		Keeps: func(output string) bool { return !isText[output] && in.merger.KeepsOnDevice(output) },
		Copy:  func(t *tensor.Tensor) (tensor.Tensor, error) { return gpu.CopyTo(card, t) },
	})
	if err != nil {
		runner.Close()
		return nil, err
	}
	return in, nil
}

// explain has the model opened in a new process if a failed run has spoilt the card for
// this one. After such a fault, every call of the driver repeats it.
func (m *gpuModel) explain(card *gpu.Device, failure error) error {
	if _, fault := card.FreeMemory(); fault != nil && m.unfit != nil {
		m.source.log.Error("a card has faulted, so the model is opened again", "gpu", card.Ordinal, "error", fault)
		m.unfit()
		return fmt.Errorf("%w (GPU %d faulted, and the model is being opened again)", failure, card.Ordinal)
	}
	return failure
}

func (m *gpuModel) Close() error {
	for _, session := range m.sessions {
		session.close()
	}
	if m.host.current == nil {
		m.host.releaseThreads()
		return nil
	}
	return m.host.Close()
}
