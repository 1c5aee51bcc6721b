package isolated

import "encoding/json"

// The calls, beyond those of every worker. Both ends are the same binary, so the
// arguments need no version.
const (
	openMethod           = "open"            // openArgs; returns a config.Description
	addInstanceMethod    = "add_instance"    // instanceArgs
	removeInstanceMethod = "remove_instance" // the instance's number
	logMethod            = "log"             // logRecord, from the worker
	unfitMethod          = "unfit"           // from the worker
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

	Name, Namespace string
	Version         int64
	Dir, VersionDir string
	Config          []byte
	SnapshotDir     string
}

type instanceArgs struct {
	Number        int
	Name          string
	Config, Group []byte
}
