package isolated

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"sync"

	"google.golang.org/protobuf/proto"

	"neso/internal/backend"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/worker"
)

// Work is the worker's side: it serves one model until the server has done with it.
// newBackend makes the unwrapped backend from Options.Setup.
func Work[Setup any](newBackend func(Setup, Threads, *slog.Logger) backend.Backend) error {
	settleIn()
	return worker.Serve(func(l *worker.Link) worker.Child {
		c := &child{link: l, instances: map[int]*childInstance{}}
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
			return c.open(ctx, b, args, log)
		}
		return worker.Child{Execute: c.execute, Methods: worker.Methods{
			openMethod:           worker.Handle(open),
			addInstanceMethod:    worker.Handle(c.addInstance),
			removeInstanceMethod: worker.Handle(c.removeInstance),
			"close":              worker.Handle(func(context.Context, any) (any, error) { return nil, c.model.Close() }),
		}}
	})
}

type child struct {
	link  *worker.Link
	model backend.Model // set before any other call is made

	mu        sync.Mutex
	instances map[int]*childInstance
}

type childInstance struct {
	backend.Instance
	batched bool
}

func (c *child) open(ctx context.Context, b backend.Backend, args openArgs, log *slog.Logger) (_ any, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	spec := backend.Spec{
		Name: args.Name, Namespace: args.Namespace, Version: args.Version, Dir: args.Dir, VersionDir: args.VersionDir,
		Config: &pb.ModelConfig{}, Log: log, Unfit: func() { _ = c.link.Notify(unfitMethod, nil) },
	}
	if err := proto.Unmarshal(args.Config, spec.Config); err != nil {
		return nil, err
	}
	if c.model, err = openHere(ctx, b, spec, args.SnapshotDir); err != nil {
		return nil, err
	}
	return c.model.Describe(), nil
}

// addInstance may be asked twice, if a restart and a new instance cross.
func (c *child) addInstance(ctx context.Context, args instanceArgs) (any, error) {
	spec := backend.InstanceSpec{Name: args.Name, Config: &pb.ModelConfig{}, Group: &pb.ModelInstanceGroup{}}
	if err := cmp.Or(proto.Unmarshal(args.Config, spec.Config), proto.Unmarshal(args.Group, spec.Group)); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.instances[args.Number] != nil {
		return nil, nil
	}
	in, err := c.model.NewInstance(ctx, spec)
	if err == nil {
		c.instances[args.Number] = &childInstance{in, spec.Config.GetMaxBatchSize() > 0}
	}
	return nil, err
}

func (c *child) removeInstance(_ context.Context, number int) (any, error) {
	c.mu.Lock()
	in := c.instances[number]
	delete(c.instances, number)
	c.mu.Unlock()
	if in == nil {
		return nil, nil
	}
	return nil, in.Close()
}

func (c *child) execute(number int, b *infer.Batch) {
	c.mu.Lock()
	in := c.instances[number]
	c.mu.Unlock()
	for _, r := range b.Requests {
		if r.Rows = 1; in.batched && len(r.Inputs) > 0 {
			r.Rows = int(r.Inputs[0].Shape[0])
		}
		b.Rows += r.Rows
	}
	in.Execute(b)
}
