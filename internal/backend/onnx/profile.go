package onnx

import (
	"slices"
	"strconv"
	"strings"

	"neso/internal/pb"
)

// The TensorRT provider's options that say what shapes an engine takes.
const (
	profileMin = "trt_profile_min_shapes"
	profileOpt = "trt_profile_opt_shapes"
	profileMax = "trt_profile_max_shapes"
)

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
			if slices.Contains(dims, -1) || input.GetAllowRaggedBatch() || input.GetIsShapeTensor() || strings.Contains(input.GetName(), ",") {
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
		profile[option] = strings.Join(shapes, ",")
	}
	return profile
}

func (p ports) allFixed() bool {
	for _, input := range p.Inputs {
		if input.AnyRank || slices.Contains(input.Shape, -1) {
			return false
		}
	}
	return true
}
