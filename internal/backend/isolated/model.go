package isolated

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/cpu"
	"neso/internal/infer"
	"neso/internal/repository"
	"neso/internal/worker"
)

// removeTimeout bounds the closing of one instance. What is left goes with the process.
const removeTimeout = 10 * time.Second

// A model is the server's side of a worker.
type model struct {
	spec           backend.Spec
	args           openArgs
	worker         *worker.Worker
	releaseThreads func()
	unfit          func()

	// Set by the first process, which a later one must match.
	description *config.Description
	edition     repository.Stamp

	mu        sync.Mutex
	instances map[int]instanceArgs // those that a new process is given
	made      int
}

func startModel(ctx context.Context, opts Options, spec backend.Spec, snapshotDir string, assessment Assessment) (backend.Model, error) {
	m := &model{spec: spec, instances: map[int]instanceArgs{}, args: openArgs{
		Name: spec.Name, Namespace: spec.Namespace, Version: spec.Version, Dir: spec.Dir, VersionDir: spec.VersionDir,
		SnapshotDir: snapshotDir, Verbose: spec.Log.Enabled(ctx, slog.LevelDebug), Threads: Threads{Server: opts.Budget.Threads()},
	}}
	var err error
	if m.args.Setup, err = json.Marshal(opts.Setup); err != nil {
		return nil, err
	}
	if m.args.Config, err = proto.Marshal(spec.Config); err != nil {
		return nil, err
	}
	m.unfit = sync.OnceFunc(func() {
		if spec.Unfit != nil {
			spec.Unfit()
		}
	})
	m.args.Threads.Own, m.releaseThreads = reserveThreads(opts.Budget, spec.Name, assessment.Threads)
	m.worker, err = worker.Start(ctx, worker.Options{
		Spec: spec, Launch: launchSelf(opts.Command), Setup: m.setUp,
		Methods: worker.Methods{
			logMethod:   worker.Handle(func(ctx context.Context, r logRecord) (any, error) { r.writeTo(ctx, spec.Log); return nil, nil }),
			unfitMethod: worker.Handle(func(context.Context, any) (any, error) { go m.unfit(); return nil, nil }),
		},
	})
	if err != nil {
		m.releaseThreads()
		return nil, err
	}
	spec.Log.Info("runs in a worker", "reason", cmp.Or(assessment.Hazard, "neso.isolate is true"), "threads", m.args.Threads.Own)
	return m, nil
}

// reserveThreads grants as many as the budget has room for. One needs no room: it is
// the instance's own, and the scheduler counts it while it executes.
func reserveThreads(budget *cpu.Budget, name string, wanted int) (granted int, release func()) {
	for granted = min(wanted, budget.Threads()); granted > 1; granted-- {
		if release, ok := budget.Reserve(name, granted-1); ok {
			return granted, release
		}
	}
	return 1, func() {}
}

var errEdited = errors.New("its files have changed since it was loaded; load it again")

// setUp opens the model in a new process, with the instances that the last one had.
func (m *model) setUp(ctx context.Context, l *worker.Link) error {
	first := m.description == nil
	if first {
		m.edition = m.stamp()
	}
	var description config.Description
	err := l.Call(ctx, openMethod, m.args, &description)
	if first {
		m.description = &description
		return err
	}
	if m.stamp() != m.edition {
		m.unfit() // or another model would answer, under this one's configuration
		return errEdited
	}
	m.mu.Lock()
	instances := slices.Collect(maps.Values(m.instances))
	m.mu.Unlock()
	for i := 0; i < len(instances) && err == nil; i++ {
		err = l.Call(ctx, addInstanceMethod, instances[i], nil)
	}
	return err
}

// stamp covers what a worker opens. A snapshot does not change.
func (m *model) stamp() (stamp repository.Stamp) {
	if m.args.SnapshotDir == "" {
		stamp = repository.StampEdition(m.spec.Dir, m.spec.Version)
	}
	return stamp
}

func (m *model) Describe() config.Description { return *m.description }
func (m *model) Memory() backend.Memory       { return m.worker.Memory() }

func (m *model) NewInstance(ctx context.Context, spec backend.InstanceSpec) (backend.Instance, error) {
	cfg, configErr := proto.Marshal(spec.Config)
	group, groupErr := proto.Marshal(spec.Group)
	if err := cmp.Or(configErr, groupErr); err != nil {
		return nil, err
	}
	// Listed first, so that no restart can miss it.
	m.mu.Lock()
	args := instanceArgs{m.made, spec.Name, cfg, group}
	m.instances[args.Number] = args
	m.made++
	m.mu.Unlock()

	in := &instance{m, args.Number}
	if err := m.worker.Call(ctx, addInstanceMethod, args, nil); err != nil {
		_ = in.Close()
		return nil, err
	}
	return in, nil
}

func (m *model) Close() error {
	m.worker.Close()
	m.releaseThreads()
	return nil
}

// An instance is a backend.Prober.
type instance struct {
	model  *model
	number int
}

func (in *instance) Execute(b *infer.Batch)     { in.model.worker.Execute(in.number, b) }
func (in *instance) Ready(context.Context) bool { return in.model.worker.Alive() }

func (in *instance) Close() error {
	m := in.model
	m.mu.Lock()
	delete(m.instances, in.number)
	m.mu.Unlock()
	if !m.worker.Alive() {
		return nil // it went with the process
	}
	ctx, cancel := context.WithTimeout(context.Background(), removeTimeout)
	defer cancel()
	return m.worker.Call(ctx, removeInstanceMethod, in.number, nil)
}
