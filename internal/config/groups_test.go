package config

import (
	"strings"
	"testing"

	"neso/internal/gpu"
)

// withCards lacks GPU 1, as if its compute capability were too low.
func withCards() Options {
	opts := defaults
	opts.Devices = func() ([]*gpu.Device, error) { return []*gpu.Device{{Ordinal: 0}, {Ordinal: 2}}, nil }
	return opts
}

func TestPlacement(t *testing.T) {
	able := rows
	able.GPU, able.DefaultInstances = true, 2
	forest := rows
	forest.CPUStandsIn, forest.DefaultInstances = true, 4
	for _, test := range []struct {
		desc                 Description
		opts                 Options
		group, want, warning string
	}{
		{able, withCards(), "", "kind: KIND_GPU count: 1 gpus: [0, 2]", ""},
		{able, withCards(), "kind: KIND_GPU count: 3", "kind: KIND_GPU count: 3 gpus: [0, 2]", ""},
		{able, withCards(), "gpus: 2", "kind: KIND_GPU count: 1 gpus: 2", ""},
		{able, withCards(), "gpus: [0, 1]", "kind: KIND_CPU count: 2", "runs on the CPU, as not all of gpus [0 1] are there"},
		{able, withCards(), "kind: KIND_CPU", "kind: KIND_CPU count: 2", ""},
		{able, withCards(), "kind: KIND_MODEL", "kind: KIND_MODEL count: 1", ""},
		{able, defaults, "", "kind: KIND_CPU count: 2", ""},
		{rows, withCards(), "", "kind: KIND_CPU count: 1", ""},
		{rows, withCards(), "gpus: 0", "kind: KIND_CPU count: 1", "gpus has no effect"},
		{forest, withCards(), "kind: KIND_GPU", "kind: KIND_CPU count: 4", "KIND_GPU and runs on the CPU"},
		{forest, withCards(), "kind: KIND_GPU count: 1 gpus: 2", "kind: KIND_CPU count: 4", "KIND_GPU and runs on the CPU"},
		{forest, withCards(), "kind: KIND_GPU count: 6", "kind: KIND_CPU count: 6", "KIND_GPU and runs on the CPU"},
	} {
		got, warnings, err := complete(t, "instance_group {"+test.group+"}", test.desc, test.opts)
		if err != nil {
			t.Fatal(err)
		}
		checkEqual(t, got.GetInstanceGroup(), reference(t, `instance_group { name: "m_0" `+test.want+"}").GetInstanceGroup())
		if all := strings.Join(warnings, "\n"); !strings.Contains(all, test.warning) || (all == "") != (test.warning == "") {
			t.Errorf("%s: warnings %q, want %q", test.group, all, test.warning)
		}
	}
}

func TestPlacementErrors(t *testing.T) {
	able, unable := rows, rows
	able.GPU, unable.WhyNoGPU = true, "its runtime is for the CPU"
	for _, test := range []struct {
		desc        Description
		group, want string
	}{
		{able, "kind: KIND_GPU gpus: [0, 1]", "invalid or unsupported gpu id 1; choose from [0 2]"},
		{able, "kind: KIND_GPU gpus: -1", "gpu id -1"},
		{able, "kind: KIND_GPU count: 513", "1026 instances"},
		{able, "kind: KIND_MODEL gpus: 0", "lists gpus"},
		{Description{Inputs: rows.Inputs, Outputs: rows.Outputs, CPUStandsIn: true}, "kind: KIND_GPU gpus: 1", "gpu id 1"},
		{rows, "kind: KIND_GPU", "runs this model only on the CPU"},
		{unable, "kind: KIND_GPU", "has kind KIND_GPU, but its runtime is for the CPU"},
	} {
		_, _, err := complete(t, "instance_group {"+test.group+"}", test.desc, withCards())
		checkContains(t, err, test.want)
	}
}

func TestSeats(t *testing.T) {
	group := reference(t, "instance_group { gpus: [2, 0] }").GetInstanceGroup()[0]
	checkEqual(t, Seats(group, Description{}), [][]int32{{2}, {0}})
	checkEqual(t, Seats(group, Description{SpansGPUs: true}), [][]int32{{2, 0}})
}

func TestWishForAGPU(t *testing.T) {
	for text, want := range map[string]GPUWish{
		"":                                  GPUIfReady,
		"instance_group { kind: KIND_CPU }": NoGPU,
		"instance_group [{ kind: KIND_CPU }, { kind: KIND_MODEL }]": GPUIfReady,
		"instance_group [{}, { kind: KIND_GPU }]":                   GPURequired,
	} {
		checkEqual(t, GPUWishOf(reference(t, text)), want)
	}
}
