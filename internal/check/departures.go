package check

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"neso/internal/backend/python/environment"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/lifecycle"
	"neso/internal/pb"
	"neso/internal/repository"
	"neso/internal/server"
)

// graphBackends run a file of tensor operations, as opposed to a model's own code, a forest or a language model.
var graphBackends = []string{"onnxruntime", "openvino", "pytorch", "tensorflow", "tensorrt"}

// A review finds the rows of docs/compatibility.md that one model meets. Rows that all
// models meet, and those that the server warns of by itself, are not repeated here.
type review struct {
	draft *config.Draft
	// cfg is complete if the model loaded, and otherwise as written.
	cfg      *pb.ModelConfig
	findings []Finding
	// byLibrary says that a C++ backend runs the model, whatever its name.
	byLibrary bool
}

func departuresOf(loaded lifecycle.Rehearsal, dir string, opts *server.Options) []Finding {
	if loaded.Draft == nil {
		return nil
	}
	r := &review{draft: loaded.Draft, cfg: loaded.Draft.Config()}
	var library string
	library, r.byLibrary = opts.LibraryOf(r.cfg, dir)
	if len(loaded.Offers) > 0 {
		r.cfg = loaded.Offers[len(loaded.Offers)-1].Config
		r.zeroBatchSize(opts.Engine.Models.Config)
	}
	r.scheduling()
	r.shared(opts.Engine.Models.Config)
	r.sequences()
	r.tensors()
	if r.byLibrary {
		r.add("library-worker", "backend", "its library has a process for each version, and is replaced if it crashes or hangs; on Triton all models share the library, and a crash ends the server")
	} else {
		r.framework()
	}
	if library != "" && !r.byLibrary {
		r.findings = append(r.findings, Finding{Kind: Differs, Topic: "library-unused", File: library, Message: "Triton would run the model with this library; Neso does so only with --backend-libraries=" + infer.Printable(r.cfg.GetBackend())})
	}
	if r.uses(server.PythonBackend) {
		r.python()
		r.environment(dir, loaded.Wanted, opts.Runtimes.IgnoreRequirements)
	}
	return r.findings
}

// add notes a departure that the field at path brings about.
func (r *review) add(topic, path, format string, args ...any) {
	if !slices.ContainsFunc(r.findings, func(f Finding) bool { return f.Topic == topic }) {
		r.findings = append(r.findings, Finding{Kind: Differs, Topic: topic, Message: r.draft.Locate(path) + ": " + fmt.Sprintf(format, args...)})
	}
}

func (r *review) uses(backends ...string) bool {
	return !r.byLibrary && slices.Contains(backends, r.cfg.GetBackend())
}

// merges reports whether the backend runs a batch as one, and so can run its halves.
func (r *review) merges() bool {
	return r.cfg.GetMaxBatchSize() > 1 && r.uses(graphBackends...)
}

// zeroBatchSize needs the dims that auto-complete has filled in.
func (r *review) zeroBatchSize(opts config.Options) {
	isFixed := func(dims []int64) bool { return len(dims) == 0 || dims[0] != -1 }
	if opts.AutoComplete && opts.DefaultMaxBatchSize > 0 && r.draft.WritesZeroInVain() && r.cfg.GetMaxBatchSize() == 0 &&
		r.uses("onnxruntime", "openvino", "tensorflow") &&
		!slices.ContainsFunc(r.cfg.GetInput(), func(t *pb.ModelInput) bool { return isFixed(t.GetDims()) }) &&
		!slices.ContainsFunc(r.cfg.GetOutput(), func(t *pb.ModelOutput) bool { return isFixed(t.GetDims()) }) {
		r.add("zero-batch-size", "max_batch_size", "max_batch_size stays 0, where Triton makes it %d and batches; remove the line to do the same", opts.DefaultMaxBatchSize)
	}
}

func (r *review) scheduling() {
	written := r.draft.Config()
	if written.GetDynamicBatching() != nil && r.merges() {
		r.add("failed-batch", "dynamic_batching", "a batch that fails is run again in halves, so that only the bad request fails; Triton fails them all")
	}
	if r.cfg.GetDynamicBatching().GetPreserveOrdering() {
		r.add("ordering", "dynamic_batching.preserve_ordering", "responses keep the order in which requests arrived; Triton keeps that in which they completed")
	}
	onCPU := 0
	for _, group := range r.cfg.GetInstanceGroup() {
		if group.GetKind() == pb.ModelInstanceGroup_KIND_CPU {
			onCPU += int(group.GetCount())
		}
	}
	if len(written.GetInstanceGroup()) > 0 && onCPU > 1 && r.uses("onnxruntime", "openvino", "pytorch") {
		r.add("shared-weights", "instance_group", "the %d instances share their weights and the server's --threads; on Triton each has its own", onCPU)
	}
	for i, sample := range r.cfg.GetModelWarmup() {
		for _, input := range sample.GetInputs() {
			if input.GetRandomData() && input.GetDataType() != pb.DataType_TYPE_STRING {
				r.add("random-warmup", fmt.Sprintf("model_warmup[%d]", i), "random_data gives floats between 0.5 and 1 and integers within 31 bits; Triton gives random bits")
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(r.cfg.GetParameters())) {
		if strings.HasPrefix(key, config.OwnPrefix) {
			r.add("own-parameter", "parameters["+key+"]", "Triton ignores the parameters that begin with %s", config.OwnPrefix)
		}
	}
}

// shared is for what acts only if the server's flags turn it on.
func (r *review) shared(opts config.Options) {
	if opts.ResponseCache && r.cfg.GetResponseCache().GetEnable() && config.WhyNotCached(r.cfg) == "" {
		r.add("cache-key", "response_cache", "a hit needs the same shapes, parameters and requested outputs too, and identical requests in flight are computed once; Triton compares only the inputs' names and bytes")
	}
	for i, group := range r.cfg.GetInstanceGroup() {
		if opts.RateLimiter && group.GetRateLimiter() != nil {
			r.add("limiter-order", fmt.Sprintf("instance_group[%d].rate_limiter", i), "an instance that waits holds up only those that need its resources; on Triton it holds up all")
		}
	}
}

func (r *review) sequences() {
	const path = "sequence_batching"
	sequences := r.cfg.GetSequenceBatching()
	if sequences == nil {
		return
	}
	r.add("sequence-idle", path+".max_sequence_idle_microseconds", "a sequence's idle time counts from its last response; Triton counts from its last request")
	if sequences.GetOldest() == nil && r.cfg.GetMaxBatchSize() > 1 {
		r.add("sequence-padding", path, "the rows of idle slots are zeros; on Triton they may hold anything")
	}
	for i, state := range sequences.GetState() {
		at := fmt.Sprintf("%s.state[%d]", path, i)
		if len(state.GetInitialState()) == 0 {
			r.add("initial-state", at, "a state with no initial_state starts as zeros; on Triton it is undefined")
		}
		if r.uses(server.PythonBackend) {
			r.add("python-state", at, "a Python model's implicit state is updated; Triton 2.51 gives every request the initial one")
		}
	}
	if len(sequences.GetState()) == 0 && r.uses(server.PythonBackend) {
		r.add("sequence-restart", path, "sequences end if the model's process is restarted; on Triton they go on without their state")
	}
	for i, input := range sequences.GetControlInput() {
		for _, control := range input.GetControl() {
			isID := control.GetKind() == pb.ModelSequenceBatching_Control_CONTROL_SEQUENCE_CORRID
			if kind := control.GetDataType(); isID && kind != pb.DataType_TYPE_UINT64 && kind != pb.DataType_TYPE_STRING {
				r.add("sequence-id", fmt.Sprintf("%s.control_input[%d]", path, i), "a sequence ID too large for %v is refused; Triton cuts it", kind)
			}
		}
	}
}

func (r *review) tensors() {
	half := func(path string, kind pb.DataType) {
		if kind == pb.DataType_TYPE_FP16 || kind == pb.DataType_TYPE_BF16 {
			r.add("half-json", path, "%v works in JSON; Triton takes and gives it only as binary", kind)
		}
	}
	for i, input := range r.cfg.GetInput() {
		path, kind := fmt.Sprintf("input[%d].data_type", i), input.GetDataType()
		half(path, kind)
		if r.uses("openvino") && (kind == pb.DataType_TYPE_INT64 || kind == pb.DataType_TYPE_UINT64 || kind == pb.DataType_TYPE_UINT32) {
			r.add("openvino-integers", path, "an input beyond INT32 is refused, as OpenVINO computes in that; on Triton it wraps")
		}
	}
	for i, output := range r.cfg.GetOutput() {
		half(fmt.Sprintf("output[%d].data_type", i), output.GetDataType())
	}
}

func (r *review) framework() {
	has := func(parameter string) bool { return r.cfg.GetParameters()[parameter] != nil }
	switch r.cfg.GetBackend() {
	case "openvino":
		if !has("HINT_BF16") {
			r.add("openvino-precision", "backend", "it computes in FP32; Triton's OpenVINO picks BF16 or FP16 on a processor that has it, which is faster and less exact")
		}
	case "pytorch":
		for _, parameter := range []string{"INTRA_OP_THREAD_COUNT", "INTER_OP_THREAD_COUNT"} {
			if has(parameter) {
				r.add("pytorch-threads", "parameters["+parameter+"]", "thread counts apply to this model; on Triton they apply to every PyTorch model")
			}
		}
	case "fil":
		r.add("forest-arithmetic", "backend", "FP64 thresholds, zero_as_missing and one-versus-all probabilities follow the training library, so answers may differ from FIL's")
	case "vllm", "tensorrtllm":
		r.add("llm-metrics", "backend", "its metrics are named neso_llm_, and one instance spans its group's cards")
		if r.uses("tensorrtllm") {
			r.add("llm-stream", "backend", "a stream sends only what is new")
		}
	case "llamacpp":
		r.add("own-backend", "backend", "Triton has no llamacpp backend; the model takes the tensors of its vLLM backend, without images, LoRA adapters or best_of")
	}
}

func (r *review) python() {
	if timeout := config.OwnSettings(r.cfg).HangTimeout; timeout > 0 {
		r.add("python-hang", "backend", "an execute that is silent for %v has its process replaced, where Triton waits; the parameter neso.hang_timeout sets that", timeout)
	}
	if r.cfg.GetModelTransactionPolicy().GetDecoupled() {
		r.add("python-stream", "model_transaction_policy", "send waits once 16 responses are unread, and a stream whose sender is dropped ends; Triton queues them all, and leaves it open")
	}
}

// environment finds what Triton would not look at.
func (r *review) environment(dir string, versions []int64, ignoresRequirements bool) {
	if r.cfg.GetParameters()[environment.Parameter].GetStringValue() != "" {
		return
	}
	folders := []string{dir}
	for _, version := range versions {
		folders = append(folders, repository.VersionDir(dir, version))
	}
	var found string
	for _, folder := range folders {
		if venv, _ := environment.VirtualenvIn(folder); venv != "" { // two are the load's to refuse
			found = venv
			break
		}
		file := filepath.Join(folder, "requirements.txt")
		if _, err := os.Lstat(file); err == nil && !ignoresRequirements {
			found = file
		}
	}
	if found != "" {
		r.findings = append(r.findings, Finding{Kind: Differs, Topic: "python-environment", File: found, Message: "the model runs on these packages; Triton ignores them, and uses its own Python's"})
	}
}
