package isolated

import (
	"encoding/json"
	"log/slog"

	"google.golang.org/protobuf/proto"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/llm"
	"neso/internal/pb"
)

// The calls, beyond those of every worker. Both ends are the same binary, so the
// arguments need no version.
const (
	openMethod           = "open"            // openArgs; returns an openResult
	tryMethod            = "try"             // openArgs; its process gets no other call
	addInstanceMethod    = "add_instance"    // instanceArgs; returns its abilities
	removeInstanceMethod = "remove_instance" // the instance's number
	probeMethod          = "probe"           // the instance's number; fails if it is out of service
	checkMethod          = "check"           // the instance's number; fails if it is not ready
	parkMethod           = "park"
	resumeMethod         = "resume"
	reportMethod         = "report" // reportArgs, from the worker
	logMethod            = "log"    // logRecord, from the worker
	unfitMethod          = "unfit"  // from the worker
	intactMethod         = "intact" // from the worker; returns Spec.SnapshotIntact's answer
)

// Threads are a worker's part of the thread budget.
type Threads struct {
	// Own is how many its model may compute on, and Server is the whole budget.
	Own, Server int
}

type openArgs struct {
	Setup   json.RawMessage
	Threads Threads
	Verbose bool
	// ComputesInC is the Assessment's.
	ComputesInC bool

	Name, Namespace string
	Version         int64
	Dir, VersionDir string
	Config          []byte
	From            origin
}

func (a openArgs) spec(log *slog.Logger) (backend.Spec, error) {
	spec := backend.Spec{
		Name: a.Name, Namespace: a.Namespace, Version: a.Version, Dir: a.Dir, VersionDir: a.VersionDir, Config: &pb.ModelConfig{}, Log: log,
	}
	return spec, proto.Unmarshal(a.Config, spec.Config)
}

type openResult struct {
	Description config.Description
	// NeedsSnapshot stands for backend.ErrNeedsSnapshot, as an error travels only as text.
	NeedsSnapshot bool
}

type reportArgs struct {
	// Work is nil if only the memory is news.
	Work   *llm.Report
	Memory backend.Memory
}

// arrivalParameter ends the parameters of each request to a language model, between the
// two processes only. It is the request's Received in Unix nanoseconds, or 0.
const arrivalParameter = "neso.received"

// abilities say whether an instance is a backend.Prober, and whether a Checker.
type abilities struct{ Probed, Checked bool }

type instanceArgs struct {
	Number        int
	Name          string
	Config, Group []byte
	Card          *int // its ordinal, which a worker shares with the server
}
