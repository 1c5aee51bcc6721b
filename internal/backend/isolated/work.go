package isolated

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"runtime"
	"sync"

	"google.golang.org/protobuf/proto"

	"neso/internal/backend"
	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/worker"
)

// A Linked backend makes calls of its own to the server.
type Linked interface {
	// SetLink comes before Open.
	SetLink(*worker.Link)
}

// A Threaded instance is executed on a thread of its own.
type Threaded interface {
	// Go has that thread run a function that calls Execute, and does not wait for it.
	Go(execute func())
}

// A Checker is an instance that is asked whenever its model's readiness is. Unlike a
// backend.Prober, one that is not ready keeps its process.
type Checker interface {
	Check() error
}

// Work is the worker's side: it serves one model until the server has done with it.
// newBackend makes the unwrapped backend from Options.Setup.
func Work[Setup any](newBackend func(Setup, Threads, *slog.Logger) backend.Backend) error {
	SettleIn("neso-model")
	return worker.Serve(func(l *worker.Link) worker.Child {
		c := &child{link: l, reporter: reporter{link: l}, instances: map[int]*childInstance{}}
		open := func(ctx context.Context, args openArgs) (any, error) {
			var setup Setup
			if err := json.Unmarshal(args.Setup, &setup); err != nil {
				return nil, err
			}
			var level slog.LevelVar
			log := slog.New(&forwarder{link: l, level: &level})
			level.Set(slog.LevelError) // the server's own backend has given the warnings on these settings
			b := newBackend(setup, args.Threads, log)
			if level.Set(slog.LevelInfo); args.Verbose {
				level.Set(slog.LevelDebug)
			}
			if linked, ok := b.(Linked); ok {
				linked.SetLink(l)
			}
			return c.open(ctx, b, args, log)
		}
		try := func(ctx context.Context, args openArgs) (any, error) {
			nameProcess("neso-trial")
			var setup Setup
			log := slog.New(slog.DiscardHandler) // the real load gives the warnings
			spec, err := args.spec(log)
			if err := cmp.Or(err, json.Unmarshal(args.Setup, &setup)); err != nil {
				return nil, err
			}
			return nil, newBackend(setup, args.Threads, log).(Trier).Try(ctx, spec)
		}
		return worker.Child{Execute: c.execute, Go: c.start, Streams: c.streams, Methods: worker.Methods{
			openMethod:           worker.Handle(open),
			tryMethod:            worker.Handle(try),
			addInstanceMethod:    worker.Handle(c.addInstance),
			removeInstanceMethod: worker.Handle(c.removeInstance),
			probeMethod:          worker.Handle(c.probe),
			checkMethod:          worker.Handle(c.check),
			parkMethod:           c.parkerMethod(backend.Parker.Park),
			resumeMethod:         c.parkerMethod(backend.Parker.Resume),
			"close":              worker.Handle(func(context.Context, any) (any, error) { return nil, c.model.Close() }),
		}}
	})
}

type child struct {
	link     *worker.Link
	model    backend.Model // set before any other call is made
	language bool          // as is this
	reporter reporter
	// maxProcs is the GOMAXPROCS that the process began with, or 0 if it is to stay.
	maxProcs int

	making sync.Mutex // held while the model or an instance is made

	mu        sync.Mutex // never held for long, as the link's reader takes it
	instances map[int]*childInstance
}

// numbered returns nil for an instance that is not there.
func (c *child) numbered(number int) *childInstance {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.instances[number]
}

type childInstance struct {
	backend.Instance
	batched  bool
	streams  bool
	reporter *reporter
	// unanswered outlasts the server's count, which gives a cancelled request up at once.
	unanswered sync.WaitGroup
}

// A childSink sees one request of an instance to its end.
type childSink struct {
	next     infer.Sink
	instance *childInstance
}

func (s *childSink) Send(response infer.Response) {
	if response.Final {
		defer s.instance.unanswered.Done()
		s.instance.reporter.flush() // so that whoever has the answer finds it counted
	}
	s.next.Send(response)
}

func (c *child) open(ctx context.Context, b backend.Backend, args openArgs, log *slog.Logger) (any, error) {
	c.making.Lock()
	defer c.making.Unlock()
	spec, err := args.spec(log)
	if err != nil {
		return nil, err
	}
	spec.Report, spec.Unfit = c.reporter.add, func() { _ = c.link.Notify(unfitMethod, nil) }
	if args.From.SnapshotDir != "" {
		spec.SnapshotIntact = c.snapshotIntact
	}
	if c.model, err = args.From.open(ctx, b, spec); errors.Is(err, backend.ErrNeedsSnapshot) {
		return openResult{NeedsSnapshot: true}, nil
	} else if err != nil {
		return nil, err
	}
	if args.ComputesInC {
		c.maxProcs = runtime.GOMAXPROCS(0)
	}
	description := c.model.Describe()
	if c.language = description.Language != nil; c.language {
		c.reporter.follow(c.model)
	}
	return openResult{Description: description}, nil
}

// snapshotIntact asks the server, which holds the snapshot.
func (c *child) snapshotIntact(ctx context.Context) bool {
	var intact bool
	err := c.link.Call(ctx, intactMethod, nil, &intact)
	return err == nil && intact
}

func (c *child) parkerMethod(step func(backend.Parker, context.Context) error) worker.Method {
	return func(ctx context.Context, _ json.RawMessage) (any, error) {
		defer c.reporter.flush()
		return nil, step(c.model.(backend.Parker), ctx) // its description said Parks
	}
}

// addInstance may be asked twice, if a restart and a new instance cross.
func (c *child) addInstance(ctx context.Context, args instanceArgs) (any, error) {
	spec := backend.InstanceSpec{Name: args.Name, Config: &pb.ModelConfig{}, Group: &pb.ModelInstanceGroup{}}
	if err := cmp.Or(proto.Unmarshal(args.Config, spec.Config), proto.Unmarshal(args.Group, spec.Group)); err != nil {
		return nil, err
	}
	if args.Card != nil {
		var err error
		if spec.Device, err = gpu.ByOrdinal(*args.Card); err != nil {
			return nil, err
		}
	}
	c.making.Lock()
	defer c.making.Unlock()
	made := c.numbered(args.Number)
	if made == nil {
		in, err := c.model.NewInstance(ctx, spec)
		if err != nil {
			return nil, err
		}
		made = &childInstance{Instance: in, batched: spec.Config.GetMaxBatchSize() > 0, reporter: &c.reporter}
		made.streams = spec.Config.GetModelTransactionPolicy().GetDecoupled() || spec.Config.GetSequenceBatching().GetIterativeSequence()
		c.mu.Lock()
		c.instances[args.Number] = made
		count := len(c.instances)
		c.mu.Unlock()
		c.reporter.flush()
		c.fitProcs(count)
	}
	var able abilities
	_, able.Probed = made.Instance.(backend.Prober)
	_, able.Checked = made.Instance.(Checker)
	return able, nil
}

// fitProcs leaves Go no more processors than there are instances. While it has one to spare,
// it lets a call into C keep its own for 10 ms, and its monitor thread wakes some 60 times to
// look, often on a core that is computing. With none, it takes that one back and sleeps.
func (c *child) fitProcs(instances int) {
	if c.maxProcs > 0 {
		runtime.GOMAXPROCS(min(instances, c.maxProcs))
	}
}

func (c *child) probe(ctx context.Context, number int) (any, error) {
	if in := c.numbered(number); in != nil && !in.Instance.(backend.Prober).Ready(ctx) {
		return nil, errors.New("it had stopped making progress (the parameter neso.hang_timeout)")
	}
	return nil, nil
}

func (c *child) check(_ context.Context, number int) (any, error) {
	if in := c.numbered(number); in != nil {
		return nil, in.Instance.(Checker).Check()
	}
	return nil, nil
}

func (c *child) removeInstance(_ context.Context, number int) (any, error) {
	c.mu.Lock()
	in := c.instances[number]
	delete(c.instances, number)
	c.mu.Unlock()
	if in == nil {
		return nil, nil
	}
	in.unanswered.Wait()
	return nil, in.Close()
}

func (c *child) streams(number int) bool { return c.numbered(number).streams }

func (c *child) start(number int, execute func()) {
	if threaded, ok := c.numbered(number).Instance.(Threaded); ok {
		threaded.Go(execute)
	} else {
		go execute()
	}
}

func (c *child) execute(number int, b *infer.Batch) {
	in := c.numbered(number)
	sinks := make([]childSink, len(b.Requests))
	in.unanswered.Add(len(sinks))
	for i, r := range b.Requests {
		sinks[i] = childSink{r.Sink, in}
		r.Sink = &sinks[i]
		if c.language {
			takeArrival(r)
		}
		if r.Rows = 1; in.batched && len(r.Inputs) > 0 {
			r.Rows = int(r.Inputs[0].Shape[0])
		}
		b.Rows += r.Rows
	}
	in.Execute(b)
}
