package library

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/native/triton"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// An instance is isolated.Threaded.
type instance struct {
	model  *model
	native *triton.Instance
	thread thread
	turn   *sync.Mutex // nil unless it takes turns with the others on its card
}

// A checked instance is an isolated.Checker too.
type checked struct{ *instance }

func (in checked) Check() error { return in.native.Ready() }

func (m *model) NewInstance(_ context.Context, spec backend.InstanceSpec) (backend.Instance, error) {
	m.config.settle(spec.Config)
	if m.begun++; m.begun == 2 && m.native.ParallelLoading {
		m.log.Warn("TRITONBACKEND_BackendAttributeSetParallelModelInstanceLoading has no effect: the library's instances load one at a time")
	}
	m.instances.Add(1)
	in := &instance{model: m, thread: newThread()}
	err := in.thread.do(func() (err error) {
		in.native, err = m.native.NewInstance(nativeSpec(spec))
		return err
	})
	if err != nil {
		close(in.thread)
		m.instances.Done()
		return nil, err
	}
	if spec.Device != nil && m.native.DeviceBlocking {
		in.turn = cmp.Or(m.turns[spec.Device.Ordinal], new(sync.Mutex))
		m.turns[spec.Device.Ordinal] = in.turn
	}
	if m.native.HasReadyHook {
		return checked{in}, nil
	}
	return in, nil
}

func nativeSpec(spec backend.InstanceSpec) triton.InstanceSpec {
	group := spec.Group
	native := triton.InstanceSpec{
		Name: spec.Name, Kind: triton.KindCPU, Passive: group.GetPassive(), Profiles: group.GetProfile(),
		Decoupled: spec.Config.GetModelTransactionPolicy().GetDecoupled(),
	}
	policy := "cpu"
	if spec.Device != nil {
		native.Kind, native.Device, policy = triton.KindGPU, spec.Device.Ordinal, fmt.Sprint("gpu_", spec.Device.Ordinal)
	} else if group.GetKind() == pb.ModelInstanceGroup_KIND_MODEL {
		native.Kind, policy = triton.KindModel, "model"
	}
	encoded, _ := json.Marshal(map[string]struct{}{cmp.Or(group.GetHostPolicy(), policy): {}}) // any string encodes
	native.HostPolicy = string(encoded)

	for _, device := range group.GetSecondaryDevices() {
		native.SecondaryDevices = append(native.SecondaryDevices, triton.SecondaryDevice{Kind: device.GetKind().String(), ID: device.GetDeviceId()})
	}
	for _, output := range spec.Config.GetOutput() {
		native.Outputs = append(native.Outputs, output.GetName())
	}
	for _, state := range spec.Config.GetSequenceBatching().GetState() {
		native.States = append(native.States, triton.State{Input: state.GetInputName(), Output: state.GetOutputName()})
	}
	if native.Iterative = spec.Config.GetSequenceBatching().GetIterativeSequence(); native.Iterative {
		native.NotStarting = notStarting(spec.Config)
	}
	return native
}

// notStarting returns the START control as all but a sequence's first request have it, or nil.
func notStarting(cfg *pb.ModelConfig) *tensor.Tensor {
	for _, input := range cfg.GetSequenceBatching().GetControlInput() {
		control := input.GetControl()[0]
		if control.GetKind() != pb.ModelSequenceBatching_Control_CONTROL_SEQUENCE_START {
			continue
		}
		values := slices.Concat(tensor.AsBytes(control.GetInt32FalseTrue()), tensor.AsBytes(control.GetFp32FalseTrue()), tensor.AsBytes(control.GetBoolFalseTrue()))
		t := &tensor.Tensor{Name: input.GetName(), Type: tensor.DataType(config.ControlType(control)), Shape: tensor.Shape{1}, Data: values[:len(values)/2]}
		if cfg.GetMaxBatchSize() > 0 {
			t.Shape = tensor.Shape{1, 1}
		}
		return t
	}
	return nil
}

func (in *instance) Go(execute func()) { in.thread <- execute }

func (in *instance) Execute(b *infer.Batch) {
	if in.turn != nil {
		in.turn.Lock()
		defer in.turn.Unlock()
	}
	in.native.Execute(b)
}

func (in *instance) Close() error {
	defer in.model.instances.Done()
	defer close(in.thread)
	return in.thread.do(in.native.Close)
}
