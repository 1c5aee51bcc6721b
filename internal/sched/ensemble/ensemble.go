// Package ensemble is the scheduler for a graph of other models.
package ensemble

import (
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched"
)

// Options say what an ensemble is made of.
type Options struct {
	Config *pb.ModelConfig
	// Members has each step's model as it is at the load, to check the graph against.
	// Any of them may be swapped later.
	Members []*pb.ModelConfig
	// Namespace is for the steps' Origin.
	Namespace string
	// Invoker takes the steps. Its Submit waits if a member has to wake.
	Invoker infer.Invoker
}

// New checks the graph, and returns its scheduler.
func New(Options) (sched.Scheduler, error) {
	return nil, infer.Errorf(infer.Unsupported, "ensembles are not supported")
}
