package isolated

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/cpu"
	"neso/internal/worker"
)

// A model is the server's side of a worker. It is a backend.Parker.
type model struct {
	spec           backend.Spec
	args           openArgs
	worker         *worker.Worker
	releaseThreads func()
	unfit          func()
	provisional    bool
	keepsSequences bool
	library        string

	// Set by the first process, which a later one must match.
	description    *config.Description
	libraryEdition string
	// leftSnapshot has restarts open the model's own files. Only setUp uses it.
	leftSnapshot bool

	declared atomic.Pointer[backend.Memory] // what a language model last said that it holds
	overhead int64                          // what its process held besides, once open: the runtime and the vocabulary
	parked   atomic.Bool

	mu        sync.Mutex
	instances map[int]instanceArgs // those that a new process is given
	made      int
	files     stamps // as the first process found them, or left them if it may write
}

func startModel(ctx context.Context, opts Options, spec backend.Spec, from origin, assessment Assessment) (backend.Model, error) {
	args, err := newOpenArgs(ctx, opts, spec, from)
	if err != nil {
		return nil, err
	}
	m := &model{spec: spec, instances: map[int]instanceArgs{}, args: args, provisional: assessment.provisional, keepsSequences: assessment.KeepsSequences}
	m.unfit = sync.OnceFunc(func() {
		if spec.Unfit != nil {
			spec.Unfit()
		}
	})
	m.library, m.libraryEdition = opts.Library, editionOf(opts.Library)
	m.args.ComputesInC = assessment.ComputesInC
	m.args.Threads.Own, m.releaseThreads = grantThreads(opts.Budget, spec.Name, assessment)
	methods := worker.Methods{
		logMethod:    worker.Handle(func(ctx context.Context, r logRecord) (any, error) { r.writeTo(ctx, spec.Log); return nil, nil }),
		reportMethod: worker.Handle(m.report),
		intactMethod: worker.Handle(func(ctx context.Context, _ any) (any, error) { return m.snapshotIntact(ctx), nil }),
		unfitMethod:  worker.Handle(func(context.Context, any) (any, error) { go m.unfit(); return nil, nil }),
	}
	maps.Copy(methods, opts.Methods)
	m.worker, err = worker.Start(ctx, worker.Options{Spec: spec, Launch: LaunchSelf(opts.Command, opts.Env), Setup: m.setUp, Methods: methods})
	if err != nil {
		m.releaseThreads()
		return nil, err
	}
	if declared := m.declared.Load(); declared != nil {
		m.overhead = max(m.worker.Memory().Private-declared.Private, 0)
	}
	if assessment.Always {
		spec.Log.Debug("runs in a worker", "threads", m.args.Threads.Own)
	} else {
		spec.Log.Info("runs in a worker", "reason", cmp.Or(assessment.Hazard, "neso.isolate is true"), "threads", m.args.Threads.Own)
	}
	return m, nil
}

func newOpenArgs(ctx context.Context, opts Options, spec backend.Spec, from origin) (openArgs, error) {
	setup, setupErr := json.Marshal(opts.Setup)
	cfg, configErr := proto.Marshal(spec.Config)
	return openArgs{
		Setup: setup, Threads: Threads{Server: opts.Budget.Threads()}, Verbose: spec.Log.Enabled(ctx, slog.LevelDebug),
		Name: spec.Name, Namespace: spec.Namespace, Version: spec.Version, Dir: spec.Dir, VersionDir: spec.VersionDir, Config: cfg, From: from,
	}, cmp.Or(setupErr, configErr)
}

// grantThreads reserves as many as the budget has room for. One needs no room: it is
// the instance's own, and the scheduler counts it while it executes.
func grantThreads(budget *cpu.Budget, name string, a Assessment) (granted int, release func()) {
	for granted = min(a.Threads, budget.Threads()); granted > 1; granted-- {
		if a.SharesThreads {
			return granted, func() {}
		}
		if release, ok := budget.Reserve(name, granted-1); ok {
			return granted, release
		}
	}
	return 1, func() {}
}

func (m *model) Describe() config.Description {
	description := *m.description
	description.MapsSource = description.MapsSource || m.provisional
	return description
}

// Memory is the more of what was measured and what was declared. A measurement is
// seconds old, and misses mapped weights that the next token will touch.
func (m *model) Memory() backend.Memory {
	if m.parked.Load() && !m.worker.Alive() {
		return backend.Memory{}
	}
	memory := m.worker.Memory()
	if declared := m.declared.Load(); declared != nil {
		memory = backend.Memory{Mapped: max(memory.Mapped, declared.Mapped), Private: max(memory.Private, m.overhead+declared.Private)}
	}
	return memory
}

func (m *model) report(_ context.Context, args reportArgs) (any, error) {
	m.declared.Store(&args.Memory)
	if args.Work != nil && m.spec.Report != nil {
		m.spec.Report(*args.Work)
	}
	return nil, nil
}

func (m *model) Park(ctx context.Context) error {
	m.parked.Store(true)
	m.worker.SetExpendable(true)
	defer m.worker.Measure()
	return m.worker.Demand(ctx, parkMethod, nil)
}

func (m *model) Resume(ctx context.Context) error {
	if err := m.worker.Demand(ctx, resumeMethod, nil); err != nil {
		return err
	}
	m.parked.Store(false)
	if m.worker.SetExpendable(false); !m.worker.Alive() {
		return errors.New("its worker has ended") // perhaps too soon to be replaced
	}
	return nil
}

func (m *model) NewInstance(ctx context.Context, spec backend.InstanceSpec) (backend.Instance, error) {
	cfg, configErr := proto.Marshal(spec.Config)
	group, groupErr := proto.Marshal(spec.Group)
	if err := cmp.Or(configErr, groupErr); err != nil {
		return nil, err
	}
	// Listed first, so that no restart can miss it.
	m.mu.Lock()
	args := instanceArgs{Number: m.made, Name: spec.Name, Config: cfg, Group: group}
	if spec.Device != nil {
		args.Card = &spec.Device.Ordinal
	}
	m.instances[args.Number] = args
	m.made++
	m.mu.Unlock()

	in := &instance{model: m, number: args.Number, stopProbing: func() {}}
	var able abilities
	err := m.worker.Await(ctx)
	if err == nil {
		err = m.worker.Call(ctx, addInstanceMethod, args, &able)
	}
	if err != nil {
		_ = in.Close()
		return nil, err
	}
	if m.description.MayWriteFiles {
		m.restamp()
	}
	if in.checked = able.Checked; able.Probed {
		in.startProbing()
	}
	return in, nil
}

func (m *model) Close() error {
	m.worker.Close()
	m.releaseThreads()
	return nil
}
