package onnx

import (
	"context"
	"slices"
	"sync"

	"neso/internal/backend"
	"neso/internal/backend/batching"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/memory"
	"neso/internal/native/ort"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// defaultInstances is what Triton gives an ONNX model on the CPU.
const defaultInstances = 2

type model struct {
	env            *ort.Env
	description    config.Description
	runConfig      map[string]string
	releaseThreads func()
	// needElements maps an input to the operator that it would crash if it were empty.
	needElements map[string]string
	// packing is set if the model began in the first of two stages.
	packing *packing

	mu      sync.Mutex // guards current; never held while a session runs
	current *stage     // nil once closed
}

// use returns the current stage, which stays open until its users.Done.
func (m *model) use() *stage {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.current != nil {
		m.current.users.Add(1)
	}
	return m.current
}

// replace sends new runs to next, and closes the old stage after its last.
func (m *model) replace(next *stage) {
	m.mu.Lock()
	old := m.current
	m.current = next
	m.mu.Unlock()
	old.close()
}

func (m *model) Describe() config.Description { return m.description }

func (m *model) Memory() backend.Memory {
	s := m.use()
	if s == nil {
		return backend.Memory{}
	}
	defer s.users.Done()
	return s.memory()
}

func (m *model) NewInstance(_ context.Context, spec backend.InstanceSpec) (backend.Instance, error) {
	if kind := spec.Group.GetKind(); kind != pb.ModelInstanceGroup_KIND_CPU {
		return nil, infer.Errorf(infer.Unsupported, "instance_group kind %v is not available for ONNX models; use KIND_CPU", kind)
	}
	runner, err := m.env.NewRunner(m.runConfig)
	if err != nil {
		return nil, err
	}
	in := &instance{model: m, modelName: spec.Config.GetName(), runner: runner}
	in.merger = batching.NewMerger(spec.Config, in.run)
	return in, nil
}

func (m *model) Close() error {
	if m.packing != nil {
		m.packing.stop()
	}
	m.replace(nil)
	m.releaseThreads()
	return nil
}

type instance struct {
	model     *model
	modelName string
	merger    *batching.Merger
	runner    *ort.Runner
}

func (in *instance) Execute(b *infer.Batch) {
	if len(in.model.needElements) > 0 {
		in.refuseEmptyInputs(b)
	}
	if len(b.Requests) > 0 {
		in.merger.Execute(b)
	}
}

// refuseEmptyInputs fails the requests that could crash a kernel, and takes them out of b.
func (in *instance) refuseEmptyInputs(b *infer.Batch) {
	if !slices.ContainsFunc(b.Requests, func(r *infer.Request) bool { return in.model.fatallyEmpty(r.Inputs) != nil }) {
		return
	}
	// The list is the scheduler's, so it stays as it is.
	b.Requests = slices.DeleteFunc(slices.Clone(b.Requests), func(r *infer.Request) bool {
		empty := in.model.fatallyEmpty(r.Inputs)
		if empty != nil {
			r.Fail(infer.Invalidf("model %s: input %s is empty, with shape %v, and ONNX Runtime's %s cannot take an empty tensor; send at least one element",
				infer.Quote(in.modelName), infer.Quote(empty.Name), empty.Shape, in.model.needElements[empty.Name]))
		}
		return empty != nil
	})
}

func (m *model) fatallyEmpty(inputs []tensor.Tensor) *tensor.Tensor {
	for i := range inputs {
		if slices.Contains(inputs[i].Shape, 0) && m.needElements[inputs[i].Name] != "" {
			return &inputs[i]
		}
	}
	return nil
}

func (in *instance) run(ctx context.Context, inputs []tensor.Tensor, outputs []string) ([]tensor.Tensor, error) {
	if p := in.model.packing; p != nil && p.runsLeft.Load() > 0 {
		p.begun.Store(true)
		defer p.endRun()
	}
	s := in.model.use()
	defer s.users.Done()
	shortages := memory.Process.Shortages()
	results, err := in.runner.Run(ctx, s.session, inputs, outputs)
	if memory.Process.Shortages() != shortages {
		in.model.shrinkAfter(results)
		if refusal := memory.Process.LastRefusal(); refusal != nil && err != nil && lacksMemory(err) {
			err = refusal
		}
	}
	s.stale.Store(true)
	if err != nil {
		return nil, runError(in.modelName, err)
	}
	return results, nil
}

func (in *instance) Close() error {
	in.runner.Close()
	return nil
}
