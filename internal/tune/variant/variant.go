// Package variant makes a model in other formats, and keeps those that answer as it does.
package variant

import (
	"context"
	"time"

	"neso/internal/pb"
	"neso/internal/tensor"
	"neso/internal/tensor/agree"
)

// A Format is a way to run a model. Its name is in flags and in stored runs.
type Format string

// The formats.
const (
	ONNX         Format = "onnx"
	OpenVINO     Format = "openvino"
	INT8         Format = "int8"
	INT8Dynamic  Format = "int8-dynamic"
	TensorRT     Format = "tensorrt"
	FP16         Format = "fp16"
	TensorRTFP16 Format = "tensorrt-fp16"
)

// Formats lists them in the order in which they are made.
var Formats = []Format{ONNX, OpenVINO, INT8, INT8Dynamic, TensorRT, FP16, TensorRTFP16}

// Lossy reports whether the format computes with fewer digits than the original.
func (f Format) Lossy() bool { return f != ONNX && f != OpenVINO && f != TensorRT }

// The defaults for the flags that set Options.
const (
	DefaultTolerance      = 0.001
	DefaultLossyTolerance = 0.05
	DefaultTimeLimit      = 10 * time.Minute
)

// An Original is the model as the user has it.
type Original struct {
	// Dir is its folder, which is only read.
	Dir string
	// Config is complete, as a server that has loaded the model reports it.
	Config *pb.ModelConfig
	// Samples are the inputs of some requests, as a client sends them. A few dozen are enough.
	Samples [][]tensor.Tensor
	// OwnSamples says that they are the user's, and not generated.
	OwnSamples bool
	// IsStep says that it is tuned only as part of an ensemble.
	IsStep bool
}

// Ask serves the model in a folder, which has the model's name, sends it the requests one at
// a time, and returns all the outputs of each. It fails if the load or any request does.
type Ask func(ctx context.Context, modelDir string, requests [][]tensor.Tensor) ([][]tensor.Tensor, error)

// Options are the settings of a Maker.
type Options struct {
	Ask Ask
	// Install is runtimes.Finder.Library, for a converter's Python and a variant's runtime.
	Install func(ctx context.Context, runtime string) (string, error)
	// Exact and Lossy are the tolerances for the two kinds of format.
	Exact, Lossy agree.Tolerance
	// TimeLimit bounds one converter's run, without its install. Zero means DefaultTimeLimit.
	TimeLimit time.Duration
}

// A Status says what became of a variant.
type Status string

// The statuses.
const (
	Kept     Status = "kept"     // it answers within the tolerance
	Rejected Status = "rejected" // it answers otherwise
	Failed   Status = "failed"   // it could not be made, loaded or asked
	Skipped  Status = "skipped"  // it was not tried
)

// A Variant is the outcome for one format.
type Variant struct {
	Format Format
	Status Status
	// Reason says why it is not kept. It may quote a converter or a model.
	Reason string
	// Dir is the folder of one that is kept: a whole model, with the version that is served
	// and a config.pbtxt. It may be copied over the original's folder.
	Dir string
	// Difference is the worst over all checks, if it is kept or rejected.
	Difference agree.Difference
	Tolerance  agree.Tolerance
	// Checked says on what, as in "your samples (16), alone and in mixed batches".
	Checked string
}
