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
	Members []Member
	// Namespace is for the steps' Origin.
	Namespace string
	// Invoker takes the steps. Its Submit waits if a member has to wake.
	Invoker infer.Invoker
	// Hold keeps the version loaded until release is called, and Started is told of each
	// sequence that starts. Both are called during Submit, if a member is stateful.
	Hold    func() (release func())
	Started func(id any)
}

type scheduler struct {
	model     string // quoted, for messages
	namespace string
	invoker   infer.Invoker
	graph     *graph
	lanes     lanes
	sessions  sessions
	started   func(id any)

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
		invoker: opts.Invoker, graph: compile(opts.Config, opts.Members), started: opts.Started,
		sessions: sessions{hold: opts.Hold, maxIdle: TraitsOf(opts.Config, opts.Members).MaxIdle, open: map[any]*session{}},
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
	if s.graph.keeps(r.Sequence) {
		root.run.session = s.sessions.enter(r.Sequence)
		if r.Sequence.Start {
			s.started(r.Sequence.ID)
		}
	}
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

// Has implements sched.Stateful. Even with no session, a sequence is bound to this
// version while it has requests here, which later ones must not overtake.
func (s *scheduler) Has(id any) bool { return s.sessions.has(id) || s.lanes.has(s.graph.first, id) }

// End forgets a sequence that has started again elsewhere.
func (s *scheduler) End(id any) { s.sessions.end(id) }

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
