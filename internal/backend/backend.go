// Package backend is the contract between the server and a framework. It knows
// no protocol and no scheduler, and each implementation passes backendtest.
package backend

import (
	"context"
	"log/slog"

	"neso/internal/config"
	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/observe"
	"neso/internal/pb"
)

// A Backend opens the models of one framework. It is safe for concurrent use,
// and touches its runtime only when the first model is opened.
type Backend interface {
	Open(ctx context.Context, spec Spec) (Model, error)
	// Size estimates the bytes that Open would take, without reading the weights.
	Size(spec Spec) (int64, error)
}

// A Spec says which model version to open.
type Spec struct {
	Name    string
	Version int64
	// Namespace is the model's repository under --model-namespacing, and otherwise empty.
	Namespace string
	// Dir is the model's folder, and VersionDir the version's folder within it.
	Dir, VersionDir string
	// Config is the configuration as written, with its backend and file name
	// resolved. It may lack tensors and defaults, and must not be changed.
	Config *pb.ModelConfig
	// Log is labelled with the model. A backend warns here of each parameter or
	// optimization setting that it does not honour.
	Log *slog.Logger
	// Host leads to the other models. It is nil outside a server.
	Host infer.Host
	// Catalog describes them. It is nil outside a server.
	Catalog Catalog
	// Unfit, if set, may be called at any time to say that the open model can no
	// longer be trusted. The server then closes it and opens the version again.
	Unfit func()
	// Outdone, if set, says that a language model is sound, but that opening it again
	// would give a better one. The server does so in a lull, with no gap in service.
	Outdone func()
	// SnapshotIntact, if set, is for a model that opens its snapshot's files again after
	// OpenSnapshot. If they are damaged, it has the server reopen the version.
	SnapshotIntact func(context.Context) bool
	// SourceChanged comes with it, except in a worker. It reports whether the model's own
	// files are no longer those that the snapshot stands for.
	SourceChanged func() bool
	// Report, if set, takes a language model's account of its work. It is quick.
	Report func(llm.Report)
	// ReportResponses, if set, takes any model's account of its latest responses. It is quick.
	ReportResponses func(observe.Responses)
}

// A Catalog answers the questions that a client may ask about the server and its models.
type Catalog interface {
	Ready() bool
	Metadata() *pb.ServerMetadataResponse
	Index(onlyReady bool) (*pb.RepositoryIndexResponse, error)
	ModelConfig(model string, version int64) (*pb.ModelConfig, error)
	ModelMetadata(model string, version int64) (*pb.ModelMetadataResponse, error)
	// Label is empty for a class that has none.
	Label(model string, version int64, output string, class int) (string, error)
	Statistics(model string, version int64) (*pb.ModelStatisticsResponse, error)
}

// A Model is one open version. It holds what its instances share, above all the
// weights.
type Model interface {
	// Describe says what the model file and the framework know, from which the
	// configuration is completed and checked.
	Describe() config.Description
	// Memory returns what the model holds now. It is called often and under a
	// lock, so it must be quick and must not wait for an execution.
	Memory() Memory
	// NewInstance returns an instance that is ready to execute.
	NewInstance(ctx context.Context, spec InstanceSpec) (Instance, error)
	// Close frees the model, after its instances are closed. Outputs that have not
	// been released stay valid.
	Close() error
}

// A Parker is a model that can give up most of its memory, and yet come back sooner
// than it would open. Its description says so, with Parks.
type Parker interface {
	// Park is called once the instances are closed. Memory then reports what is left,
	// and the next call is Resume or Close. After an error it is Close.
	Park(ctx context.Context) error
	// Resume makes the model fit for new instances. After an error the next call is Close.
	Resume(ctx context.Context) error
}

// A MemoryReporter is a model that says what it holds, for its statistics only.
type MemoryReporter interface {
	// ReportedMemory is quick, and may be called at any time.
	ReportedMemory() []observe.MemoryUse
}

// Memory is what a model costs, in bytes.
type Memory struct {
	// Mapped is file pages in use, which other processes may share.
	Mapped int64
	// Private is the rest, working memory included.
	Private int64
}

// Total is what counts against a memory budget.
func (m Memory) Total() int64 { return m.Mapped + m.Private }

// An InstanceSpec says which instance to make.
type InstanceSpec struct {
	Name string
	// Config is complete and valid, and must not be changed.
	Config *pb.ModelConfig
	// Group is the entry of Config's instance groups that this instance is from.
	Group *pb.ModelInstanceGroup
	// Device is the card of a KIND_GPU instance, and otherwise nil. For a model that
	// spans cards it is the first of Group's.
	Device *gpu.Device
}

// An Instance runs one batch at a time.
type Instance interface {
	// Execute takes over b's requests, which are valid for the configuration, and
	// owes each a final response. Returning says only that the instance has room
	// for another batch: it may answer before or after, from any goroutine. Calls
	// do not overlap, but they come from varying goroutines.
	//
	// A response holds the outputs that its request wants, in any order and in the
	// shapes that the model gives them. Work that nobody wants any more shows in
	// the requests' contexts, and should stop. An Execute that panics gives up the
	// requests that it has not answered.
	//
	// Inputs are on the host or, if the model is described with DeviceTensors, on the
	// instance's card. An output may be on a card only if its request WantsOnDevice.
	Execute(b *infer.Batch)
	// Close frees the instance, after every request has had its final response.
	Close() error
}

// A Remote instance runs in a worker, whose memory on cards counts as its model's.
type Remote interface {
	// Pid is 0 while there is no process. It may be called at any time.
	Pid() int
}

// A Prober is an instance that can be out of service while its model is loaded.
type Prober interface {
	// Ready may take until ctx ends, and may be called while Execute runs.
	Ready(ctx context.Context) bool
}
