package python

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"neso/internal/backend"
	"neso/internal/backend/python/environment"
	"neso/internal/backend/python/parking"
	"neso/internal/config"
	"neso/internal/cpu"
	"neso/internal/observe"
	"neso/internal/repository"
	"neso/internal/runtimes"
	"neso/internal/worker"
)

type model struct {
	backend          *Backend
	spec             backend.Spec
	files            files
	env              environment.Environment
	libraryDir       string
	description      config.Description
	metrics          *observe.Scope
	methods          worker.Methods
	releaseSnapshots func()
	hosting          *hosting // nil for the user's own code
	hasIsReady       atomic.Bool

	mu        sync.Mutex
	instances []*instance
	started   repository.Stamp // of its files once it had instances, which may write some
	// spares were started along with another, and have not been asked for yet.
	spares map[backend.InstanceSpec]*instance
}

func (m *model) Describe() config.Description { return m.description }

func (m *model) framework() *runtimes.Framework {
	if m.hosting == nil {
		return nil
	}
	return m.hosting.Framework
}

func (m *model) Memory() (sum backend.Memory) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.instances) == 0 {
		return backend.Memory{Private: overheadOf(m.framework())} // the first is on its way
	}
	for _, i := range m.instances {
		memory := i.worker.Memory()
		sum.Mapped += memory.Mapped
		sum.Private += memory.Private
	}
	return sum
}

// NewInstance is called for one instance after another. Each may take long to
// initialize, so the call for a configuration's first starts them all.
func (m *model) NewInstance(ctx context.Context, spec backend.InstanceSpec) (backend.Instance, error) {
	m.mu.Lock()
	spare := m.spares[spec]
	delete(m.spares, spec)
	m.mu.Unlock()
	if spare != nil {
		return spare, nil
	}

	specs := m.startedWith(spec)
	started := make([]*instance, len(specs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(max(4, m.backend.opts.Threads))
	for n := range specs {
		group.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				started[n], err = m.startInstance(ctx, specs[n])
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		closeAll(started)
		return nil, err
	}
	if len(started) > 1 {
		for _, i := range started {
			i.worker.Measure() // its share of common pages has fallen since it started
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.instances, m.started = append(m.instances, started...), repository.StampOwnFiles(m.spec.Dir, m.spec.Version)
	for n := 1; n < len(specs); n++ {
		m.spares[specs[n]] = started[n]
	}
	return started[0], nil
}

// checkUnedited has the whole version loaded again if a worker is about to start from
// other code than its fellows have.
func (m *model) checkUnedited() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.instances) > 0 && m.spec.Unfit != nil && m.started != repository.StampOwnFiles(m.spec.Dir, m.spec.Version) {
		m.spec.Log.Warn("a worker is restarting from files that have changed, so the version is loaded again")
		m.spec.Unfit()
	}
}

// startedWith returns spec, and the rest of its configuration's instances if it is the first.
func (m *model) startedWith(spec backend.InstanceSpec) []backend.InstanceSpec {
	all := backend.InstanceSpecs(spec.Config, m.description)
	if len(all) > 0 && all[0] == spec {
		return all
	}
	return []backend.InstanceSpec{spec}
}

func closeAll(instances []*instance) {
	var closing sync.WaitGroup
	for _, i := range instances {
		if i != nil {
			closing.Go(i.worker.Close)
		}
	}
	closing.Wait()
}

func (m *model) Close() error {
	if first := m.takeFirst(); first != nil {
		first.cancel()
		<-first.done
	}
	m.mu.Lock()
	unclaimed := slices.Clone(m.instances)
	m.mu.Unlock()
	closeAll(unclaimed)
	m.releaseSnapshots()
	m.metrics.Close()
	return nil
}

// threadVariables size the pools that would otherwise count the machine's cores.
// OpenBLAS, MKL and PyTorch all follow the first, unless their own are set.
var threadVariables = []string{"OMP_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "TF_NUM_INTRAOP_THREADS"}

func (m *model) startWorker(ctx context.Context, spec backend.Spec, setup func(context.Context, *worker.Link) error) (*worker.Worker, error) {
	env := slices.Concat(os.Environ(), m.env.Variables, []string{"PYTHONUNBUFFERED=1"})
	threads := strconv.Itoa(max(1, m.backend.opts.Threads/countInstances(spec.Config)))
	for _, name := range threadVariables {
		if os.Getenv(name) == "" {
			env = append(env, name+"="+threads)
		}
	}
	if countInstances(spec.Config) < min(m.backend.opts.Threads, cpu.Limit()) { // one is left for the server
		env = append(env, "NESO_WORKER_POLLS=1")
	}
	program := parking.Program{Python: m.env.Python, PackageDir: m.libraryDir, EnvironmentID: m.env.ID, Log: spec.Log}
	if m.hosting == nil {
		program.ModelFile = m.files.ModelFile
	} else {
		program.Imports = m.hosting.Preload
		for _, variable := range m.hosting.Variables {
			if name, _, _ := strings.Cut(variable, "="); os.Getenv(name) == "" {
				env = append(env, variable)
			}
		}
	}
	program.Env = env
	launch := m.backend.lot.Launcher(program)
	return worker.Start(ctx, worker.Options{Spec: spec, Launch: launch, Setup: setup, Methods: m.methods})
}
