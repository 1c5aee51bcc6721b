package onnx

import (
	"slices"
	"strconv"
	"strings"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/pb/onnxpb"
)

// The TensorRT provider's options that say what shapes an engine takes.
const (
	profileMin = "trt_profile_min_shapes"
	profileOpt = "trt_profile_opt_shapes"
	profileMax = "trt_profile_max_shapes"
)

// profileSeparators have no escape in those options. The provider cuts a name such as
// TensorFlow's "input:0" at its first colon, and may then drop the whole profile.
const profileSeparators = ",:"

// profileOf returns those options for a configuration as written, or nil unless it bounds the
// shape of every input. With them an engine is compiled at the load, and never again.
func profileOf(cfg *pb.ModelConfig) map[string]string {
	if len(cfg.GetInput()) == 0 || len(cfg.GetBatchInput()) > 0 || cfg.GetSequenceBatching() != nil {
		return nil // the model has inputs that the configuration does not list
	}
	most := cfg.GetMaxBatchSize()
	usual := most
	if preferred := cfg.GetDynamicBatching().GetPreferredBatchSize(); len(preferred) > 0 {
		usual = min(slices.Max(preferred), most)
	}
	profile := map[string]string{}
	for option, rows := range map[string]int32{profileMin: 1, profileOpt: usual, profileMax: most} {
		var shapes []string
		for _, input := range cfg.GetInput() {
			dims := input.GetDims()
			if input.GetReshape() != nil {
				dims = input.GetReshape().GetShape()
			}
			if slices.Contains(dims, -1) || input.GetAllowRaggedBatch() || input.GetIsShapeTensor() || strings.ContainsAny(input.GetName(), profileSeparators) {
				return nil
			}
			var sizes []string
			if most > 0 {
				sizes = append(sizes, strconv.Itoa(int(rows)))
			}
			for _, size := range dims {
				sizes = append(sizes, strconv.FormatInt(size, 10))
			}
			if len(sizes) > 0 {
				shapes = append(shapes, input.GetName()+":"+strings.Join(sizes, "x"))
			}
		}
		if len(shapes) == 0 {
			return nil // the provider refuses an empty option
		}
		profile[option] = strings.Join(shapes, ",")
	}
	return profile
}

// needsProfile is false for a graph whose inputs have fixed shapes. The provider would compile each
// kept engine again if the profile named an input that its part of the graph does not read.
func (f *modelFile) needsProfile() bool {
	isOpen := func(dim *onnxpb.Shape_Dimension) bool { return dim.GetDimValue() <= 0 }
	return f.outline == nil || slices.ContainsFunc(f.outline.GetGraph().GetInput(), func(input *onnxpb.Value) bool {
		shape := input.GetType().GetTensorType().GetShape()
		return shape == nil || slices.ContainsFunc(shape.GetDim(), isOpen)
	})
}

// howToBound says what would let TensorRT know every shape at the load.
func (p ports) howToBound() string {
	for _, input := range p.Inputs {
		if strings.ContainsAny(input.Name, profileSeparators) {
			return "its provider cannot be told the shapes of input " + infer.Quote(input.Name) + ", so export the model with names that have no colon or comma"
		}
	}
	return "write max_batch_size and every input's dims in the configuration, or set " + profileMin + ", " + profileOpt + " and " + profileMax
}

func (p ports) allFixed() bool {
	for _, input := range p.Inputs {
		if input.AnyRank || slices.Contains(input.Shape, -1) {
			return false
		}
	}
	return true
}
