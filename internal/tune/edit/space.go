// Package edit reads a model's tunable settings from its configuration, and writes others
// back into the user's own text.
package edit

import (
	"slices"
	"strconv"
	"time"

	"neso/internal/config"
	"neso/internal/pb"
	"neso/internal/tune/search"
)

const (
	// DefaultRows is the max_batch_size of a model whose requests had no limit on their rows.
	DefaultRows = 1024
	// largestBatch bounds the search, unless the model already allows more.
	largestBatch    = 256
	instancesOnCard = 4
)

// A Model is a configuration to tune.
type Model struct {
	// Text is config.pbtxt, or nil if there is none.
	Text []byte
	// Served is the configuration in force for that text.
	Served *pb.ModelConfig
	// Callers are the ensembles that have the model as a step, whose batches it must take.
	Callers []*pb.ModelConfig
	// Rows is the most that a request is known to have. It matters only above DefaultRows.
	Rows int
}

// Space returns the model's present settings, and how far each may go with that many processors.
func (m Model) Space(cpus int) search.Model {
	space := search.Model{Name: m.Served.GetName(), Original: m.settings(), MaxBatch: m.maxBatch()}
	if m.hasTunableInstances() {
		switch {
		case m.isOnCard():
			space.MaxInstances = instancesOnCard
		case m.Served.GetBackend() == "python":
			space.MaxInstances = max(4*cpus, 8) // its code may wait rather than compute
		default:
			space.MaxInstances = 2 * cpus
		}
		space.MaxInstances = max(space.MaxInstances, space.Original.Instances)
		if m.Served.GetSequenceBatching() != nil {
			space.MinInstances = space.Original.Instances // fewer would hold fewer sequences
		}
	}
	if m.threadsKey() != "" && !m.isOnCard() {
		space.MaxThreads = cpus
	}
	return space
}

func (m Model) settings() search.Settings {
	var s search.Settings
	if batcher, limit := m.Served.GetDynamicBatching(), m.Served.GetMaxBatchSize(); batcher != nil && limit > 0 {
		s.Batch = int(limit)
		if preferred := batcher.GetPreferredBatchSize(); len(preferred) > 0 {
			s.Batch = int(slices.Max(preferred))
		}
		s.QueueDelay = time.Duration(min(batcher.GetMaxQueueDelayMicroseconds(), 1<<50)) * time.Microsecond
	}
	for _, group := range m.Served.GetInstanceGroup() {
		if !group.GetPassive() {
			s.Instances += int(group.GetCount())
		}
	}
	s.Instances = max(s.Instances, 1)
	// The backend has refused anything but a number, or nothing.
	if threads, _ := strconv.Atoi(m.Served.GetParameters()[m.threadsKey()].GetStringValue()); threads > 0 {
		s.Threads = threads
		if m.dividesThreads() {
			s.Threads = max(threads/s.Instances, 1)
		}
	}
	return s
}

// threadsKey names the backend's parameter for the threads within an execution, if it has one.
func (m Model) threadsKey() string {
	switch m.Served.GetBackend() {
	case "onnxruntime":
		return "intra_op_thread_count"
	case "pytorch":
		if parameters := m.Served.GetParameters(); parameters["NUM_THREADS"] != nil && parameters["INTRA_OP_THREAD_COUNT"] == nil {
			return "NUM_THREADS"
		}
		return "INTRA_OP_THREAD_COUNT"
	case "tensorflow":
		return "TF_NUM_INTRA_THREADS"
	case "openvino":
		return "INFERENCE_NUM_THREADS"
	case "llamacpp":
		return "threads"
	default:
		return ""
	}
}

// dividesThreads reports whether the parameter counts the threads of all instances together.
func (m Model) dividesThreads() bool { return m.Served.GetBackend() == "openvino" }

func (m Model) isOnCard() bool {
	return slices.ContainsFunc(m.Served.GetInstanceGroup(), func(g *pb.ModelInstanceGroup) bool {
		return g.GetKind() == pb.ModelInstanceGroup_KIND_GPU
	})
}

// schedulesItself is true of an ensemble, and of a language model with its running batch.
func (m Model) schedulesItself() bool {
	return m.Served.GetEnsembleScheduling() != nil || slices.Contains([]string{"llamacpp", "vllm", "tensorrtllm"}, m.Served.GetBackend())
}

// hasTunableInstances leaves alone several groups, which are a placement that someone chose.
func (m Model) hasTunableInstances() bool {
	return !m.schedulesItself() && len(m.Served.GetInstanceGroup()) <= 1
}

// maxBatch is 0 if batching may not be tuned. A sequence's slots and a decoupled model's
// streams depend on how requests are grouped.
func (m Model) maxBatch() int {
	limit := int(m.Served.GetMaxBatchSize())
	switch {
	case m.schedulesItself(), m.Served.GetSequenceBatching() != nil, m.Served.GetModelTransactionPolicy().GetDecoupled():
		return 0
	case m.hasFixedLimit():
		if limit == 1 {
			return 0
		}
		return limit
	case limit == 0 && !m.hasRowsInDims():
		return 0
	default:
		return max(limit, largestBatch)
	}
}

// hasFixedLimit reports whether the model itself sets max_batch_size, as a plan's
// profiles or a Python model's auto_complete_config do.
func (m Model) hasFixedLimit() bool {
	switch m.Served.GetBackend() {
	case "tensorrt":
		return true
	case "python":
		written, err := config.ParseOutline("", m.Text)
		return err != nil || written.Config.GetMaxBatchSize() != m.Served.GetMaxBatchSize()
	default:
		return false
	}
}

// Caveats says what the settings change for clients, beyond speed.
func (m Model) Caveats(s search.Settings) []string {
	var caveats []string
	now := m.settings()
	if m.Served.GetMaxBatchSize() == 0 && s.Batch > 0 {
		caveats = append(caveats, "The first dimension becomes the batch. Shapes stay the same for clients, but a request may have at most "+
			strconv.Itoa(m.limitFor(s))+" rows, as many in each input, and the model must treat each row on its own.")
		if slices.ContainsFunc(m.Served.GetOutput(), func(out *pb.ModelOutput) bool { return out.GetLabelFilename() != "" }) {
			caveats = append(caveats, "A request for the top K classes gets them for each row, in the shape [rows, K] in place of [K].")
		}
	}
	if m.Served.GetBackend() == "python" && s.Instances > 1 && now.Instances == 1 && m.Served.GetSequenceBatching() == nil {
		caveats = append(caveats, "Each instance is a process of its own, so whatever model.py keeps between requests is not shared.")
	}
	return caveats
}
