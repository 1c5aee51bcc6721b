package openvino

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"neso/internal/backend"
	"neso/internal/backend/batching"
	"neso/internal/backend/kit"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/native/libc"
	ov "neso/internal/native/openvino"
	"neso/internal/pb"
)

// runtimeOverhead is about what a process holds for OpenVINO and a model without weights.
const runtimeOverhead = 24 << 20

type model struct {
	lib         *ov.Library
	settings    *settings
	core        *ov.Core
	compiled    *ov.Compiled
	description config.Description
	// memory is an estimate, for want of any account from the library. A worker's is measured.
	memory backend.Memory
	index
	// cleanups are what Close does, last first.
	cleanups []func()
}

// open gives a model its threads and its core. load then sets compiled, index and memory.
func (b *Backend) open(ctx context.Context, spec backend.Spec, load func(*model) error) (_ *model, err error) {
	m := &model{}
	if m.settings, err = readSettings(spec, b.defaults); err != nil {
		return nil, err
	}
	if m.lib, err = b.runtime(ctx); err != nil {
		return nil, err
	}
	threads, releaseThreads := b.takeThreads(m.settings, spec)
	m.onClose(releaseThreads)
	defer func() {
		if libc.TrimHeapSoon(); err != nil {
			_ = m.Close()
		}
	}()
	if m.core, err = m.lib.NewCore(m.settings.properties(threads, declaredInstances(spec.Config))); err != nil {
		return nil, fmt.Errorf("OpenVINO %s cannot start: %w; check that its CPU plugin lies beside its library", m.lib.Version(), err)
	}
	m.onClose(m.core.Close)
	if path := m.settings.extension; path != "" {
		if err := m.core.AddExtension(path); err != nil {
			return nil, fmt.Errorf("parameter '%s': %w; build the extension for OpenVINO %s", extensionParameter, err, m.lib.Version())
		}
	}
	if err := load(m); err != nil {
		return nil, err
	}
	if err := m.describe(spec); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *model) onClose(cleanup func()) { m.cleanups = append(m.cleanups, cleanup) }

// compile loads the model from its own files, which it does not need afterwards.
func (m *model) compile(source *source, spec backend.Spec) error {
	refused := func(step string, err error) error {
		return fmt.Errorf("%s: OpenVINO %s cannot %s it: %w; %s", source.path, m.lib.Version(), step, err, source.advise(err))
	}
	graph, err := m.core.Read(source.path)
	if err != nil {
		return refused("read", err)
	}
	defer graph.Close()
	if m.Stateful, err = source.isStateful(); err != nil {
		return err
	}
	if m.Ports, err = m.settings.apply(graph, spec.Config); err != nil {
		return fmt.Errorf("%s: %w", source.path, err)
	}
	if m.compiled, err = m.core.Compile(graph); err != nil {
		return refused("compile", err)
	}
	m.onClose(m.compiled.Close)
	m.memory.Private = 2*source.size + runtimeOverhead
	return nil
}

// describe says what has been compiled, and warns where that is not what was asked for.
func (m *model) describe(spec backend.Spec) error {
	settled := map[string]string{}
	for _, key := range []string{"NUM_STREAMS", "INFERENCE_NUM_THREADS", "INFERENCE_PRECISION_HINT"} {
		var err error
		if settled[key], err = m.compiled.Property(key); err != nil {
			return err
		}
	}
	precision := settled["INFERENCE_PRECISION_HINT"]
	if precision != m.settings.precision() {
		kit.WarnIdle(spec.Log, "HINT_BF16", "this processor has no BF16 arithmetic")
	}
	if m.Ports.Rows > 1 && !m.settings.pad {
		spec.Log.Warn("the model takes only full batches; set the parameter ENABLE_BATCH_PADDING to YES to fill smaller ones", "rows", m.Ports.Rows)
	}
	spec.Log.Debug("compiled", "streams", settled["NUM_STREAMS"], "threads", settled["INFERENCE_NUM_THREADS"], "precision", precision)

	m.description.ComputeBound = true
	if len(spec.Config.GetInstanceGroup()) <= 1 {
		m.description.DefaultInstances, _ = strconv.Atoi(settled["NUM_STREAMS"]) // 0 means one
	}
	return m.Ports.describe(&m.description, spec.Log)
}

func (m *model) Describe() config.Description { return m.description }

func (m *model) Memory() backend.Memory { return m.memory }

func (m *model) NewInstance(_ context.Context, spec backend.InstanceSpec) (backend.Instance, error) {
	if kind := spec.Group.GetKind(); kind != pb.ModelInstanceGroup_KIND_CPU {
		return nil, infer.Errorf(infer.Unsupported, "instance_group kind %v is not available for OpenVINO models; use KIND_CPU", kind)
	}
	// Only now is max_batch_size final.
	if m.Stateful {
		if err := checkStateIsPrivate(spec.Config); err != nil {
			return nil, err
		}
	}
	request, err := m.newRequest()
	if err != nil {
		return nil, err
	}
	in := &instance{model: m, modelName: spec.Config.GetName(), request: request, ownsState: m.Stateful && hasOneSlot(spec.Config)}
	in.merger = batching.NewMerger(spec.Config, in.run)
	return in, nil
}

func (m *model) newRequest() (*ov.Request, error) {
	request, err := m.compiled.NewRequest(m.Ports.Inputs, m.Ports.Outputs)
	if err != nil {
		return nil, fmt.Errorf("OpenVINO %s cannot make an inference request: %w", m.lib.Version(), err)
	}
	return request, nil
}

func (m *model) Close() error {
	for _, cleanup := range slices.Backward(m.cleanups) {
		cleanup()
	}
	m.cleanups = nil
	libc.TrimHeapSoon()
	return nil
}
