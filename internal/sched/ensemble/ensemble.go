// Package ensemble is the scheduler for a graph of other models.
//
// Decoupled steps cut the graph into stages. The first stage runs once a request,
// and each later one once for every response of the step before it. One such pass
// is a frame. A step waits for its member on a goroutine, which goes on to a step
// that this makes ready, so a chain runs on one goroutine from end to end.
package ensemble

import (
	"sync"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched"
)

// Options say what an ensemble is made of.
type Options struct {
	Config *pb.ModelConfig
	// Members has each step's model as it is at the load. Any of them may be swapped later.
	Members []*pb.ModelConfig
	// Namespace is for the steps' Origin.
	Namespace string
	// Invoker takes the steps. Its Submit waits if a member has to wake.
	Invoker infer.Invoker
}

type scheduler struct {
	model     string // quoted, for messages
	namespace string
	invoker   infer.Invoker
	graph     *graph
	lanes     lanes

	mu      sync.RWMutex // orders closed with additions to running
	closed  bool
	running sync.WaitGroup
}

var _ sched.Stateful = (*scheduler)(nil)

// New returns the scheduler for a configuration that config.Draft.WithMembers has
// checked against the same members.
func New(opts Options) (sched.Scheduler, error) {
	return &scheduler{
		model: infer.Quote(opts.Config.GetName()), namespace: opts.Namespace,
		invoker: opts.Invoker, graph: compile(opts.Config, opts.Members),
	}, nil
}

// Submit implements sched.Scheduler.
func (s *scheduler) Submit(r *infer.Request) error {
	s.mu.RLock()
	if s.closed {
		s.mu.RUnlock()
		return infer.Errorf(infer.Unavailable, "model %s is being unloaded; retry once it is ready again", s.model)
	}
	s.running.Add(1)
	s.mu.RUnlock()

	// The frame takes its place in its sequence here, in the order of arrival.
	root := s.newRun(r).firstFrame()
	if r.Blocking {
		s.serve(root)
	} else {
		go s.serve(root)
	}
	return nil
}

func (s *scheduler) serve(root *frame) {
	defer s.running.Done()
	root.play()
	root.run.finish()
}

// Has implements sched.Stateful. The members keep a sequence's state, so it is bound
// to this version only while it has requests here, which later ones must not overtake.
func (s *scheduler) Has(id any) bool { return s.lanes.has(s.graph.first, id) }

// Pending implements sched.Scheduler. Requests wait in the members' queues.
func (*scheduler) Pending() int { return 0 }

// Flush implements sched.Scheduler. An ensemble holds nothing back.
func (*scheduler) Flush() {}

// Close implements sched.Scheduler.
func (s *scheduler) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.running.Wait()
}
