// Package config parses, completes and validates model configurations.
//
// A configuration goes through three steps. Load or FromJSON parses it into a
// Draft. Resolve settles what is needed to open the model: its backend, file
// and versions. Complete fills in the rest from what the opened model says of
// itself, and checks the two against each other.
package config

import (
	"neso/internal/gpu"
	"neso/internal/llm"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// A TensorSpec is a tensor as the model file declares it.
type TensorSpec struct {
	Name string
	Type tensor.DataType
	// Shape is the whole shape, batch dimension included. Empty is a scalar.
	Shape tensor.Shape
	// AnyRank says that the file gives no shape at all.
	AnyRank bool
	// Optional marks an input that the model can do without. Auto-complete does
	// not add it, but a configuration may name it.
	Optional bool
}

// A Description is what a backend knows of a model. The zero value knows
// nothing, and leaves the configuration to declare every tensor.
type Description struct {
	Inputs, Outputs []TensorSpec
	// DefaultInstances is the size of a CPU group with no count; 0 means 1.
	DefaultInstances int
	// DefaultMaxBatchSize, if set, stands in for the server's.
	DefaultMaxBatchSize *int32
	// ComputeBound says that an execution keeps a processor busy throughout, so that
	// the thread budget applies to it.
	ComputeBound bool
	// GPU says that the model, as it was opened, can have instances on cards. Otherwise
	// KIND_AUTO means the CPU, and KIND_GPU is refused, with WhyNoGPU if that is set.
	GPU      bool
	WhyNoGPU string
	// CPUStandsIn says that KIND_GPU is not refused if its cards are there, and means the CPU.
	CPUStandsIn bool
	// SpansGPUs says that one instance uses all the cards of its group, as a language model does.
	SpansGPUs bool
	// DeviceTensors says that an instance on one card takes inputs that are on that card.
	DeviceTensors bool
	// Honours lists fields that are warned of for other models, such as "optimization.cuda".
	Honours []string
	// SelfBatching says that the model takes single requests into a running batch of its
	// own, and streams their answers. Auto-complete makes it decoupled, and adds every
	// tensor that the configuration lacks, the optional ones too.
	SelfBatching bool
	// MayWriteFiles says that the model is code, which may change its own folder as it loads.
	MayWriteFiles bool
	// MapsSource says that the model runs from the user's own files, and may fail if they
	// change. It is opened again as soon as it has a snapshot.
	MapsSource bool
	// Parks says that the model is a backend.Parker.
	Parks bool
	// Language is set for a language model.
	Language *llm.Traits
	// Amended, if set, is the configuration in JSON as the model's own code completed it.
	Amended string
}

// A ModelFile is the usual name of a backend's model, by which a folder that names no backend is known.
type ModelFile struct{ Backend, Name string }

// Options are the server's settings that bear on every configuration.
type Options struct {
	// AutoComplete lets a model do without a configuration, or with part of one.
	AutoComplete bool
	// DefaultMaxBatchSize is given to a model that is found to take batches.
	DefaultMaxBatchSize int32
	// RateLimiter and Histograms say that the server has these switched on.
	RateLimiter, Histograms bool
	// ResponseCache says that the server has one.
	ResponseCache bool
	// ModelFiles are those of the backends that Triton's rules do not cover.
	ModelFiles []ModelFile
	// Devices stands in for gpu.Devices, if it is set.
	Devices func() ([]*gpu.Device, error)
	// IsPythonBased, if set, reports whether the user's own backend has taken a built-in one's name.
	IsPythonBased func(cfg *pb.ModelConfig, modelDir string) bool
	// IsLibrary, if set, reports whether a library that was built for Triton is to run the model.
	IsLibrary func(cfg *pb.ModelConfig, modelDir string) bool
}
