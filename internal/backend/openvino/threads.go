package openvino

import (
	"cmp"
	"strconv"

	"neso/internal/backend"
	"neso/internal/cpu"
	"neso/internal/pb"
)

func (s *settings) wantedThreads(budget *cpu.Budget) int { return cmp.Or(s.threads, budget.Threads()) }

// sharesThreads reports whether the model names no number, and so computes on the whole budget
// as ONNX Runtime's shared pool does. To reserve that would leave one thread for each later model.
func (s *settings) sharesThreads() bool { return s.threads == 0 }

// takeThreads reserves as many of the threads that the model asks for as the budget has room for.
// In a worker that is all of them, as the server has done this already.
func (b *Backend) takeThreads(s *settings, spec backend.Spec) (threads int, release func()) {
	budget := b.opts.Budget
	release = func() {}
	for threads = min(s.wantedThreads(budget), budget.Threads()); threads > 1 && !s.sharesThreads(); threads-- {
		if reserved, ok := budget.Reserve(spec.Name, threads-1); ok {
			release = reserved
			break
		}
	}
	// An instance's own thread needs no room: the scheduler counts it while it executes.
	own := min(cmp.Or(declaredInstances(spec.Config), s.streams), b.opts.AllThreads())
	threads = max(threads, min(own, cmp.Or(s.threads, own)))
	if threads < s.threads {
		spec.Log.Warn("the thread budget has no room for INFERENCE_NUM_THREADS; lower it for this model or for others, or raise --threads",
			"asked", s.threads, "granted", threads)
	}
	if threads < s.streams {
		spec.Log.Warn("NUM_STREAMS is lowered to the model's threads; raise INFERENCE_NUM_THREADS or --threads", "asked", s.streams, "granted", threads)
	}
	return threads, release
}

// declaredInstances is 0 if the configuration leaves the number to the backend.
func declaredInstances(cfg *pb.ModelConfig) (count int) {
	groups := cfg.GetInstanceGroup()
	if len(groups) == 1 {
		return int(groups[0].GetCount())
	}
	for _, group := range groups {
		count += int(max(group.GetCount(), 1))
	}
	return count
}

// properties are the CPU plugin's, for a model with that many threads and declared instances.
func (s *settings) properties(threads, instances int) map[string]string {
	properties := map[string]string{
		"INFERENCE_NUM_THREADS": strconv.Itoa(threads),
		// Each model's process would pin its threads to the same first cores.
		"ENABLE_CPU_PINNING": "NO",
		"PERFORMANCE_HINT":   "LATENCY",
		// Left alone it is BF16 or FP16 on a processor that has either.
		"INFERENCE_PRECISION_HINT": s.precision(),
	}
	// A stream runs one request at a time, so an instance without one would only wait.
	switch streams := cmp.Or(s.streams, instances); {
	case streams > 0:
		properties["NUM_STREAMS"] = strconv.Itoa(min(streams, threads))
	case s.throughput || streams == anyStreams:
		properties["PERFORMANCE_HINT"] = "THROUGHPUT"
	}
	return properties
}

func (s *settings) precision() string {
	if s.bf16 {
		return "bf16"
	}
	return "f32"
}
