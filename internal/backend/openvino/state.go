package openvino

import (
	"cmp"
	"os"
	"regexp"

	"neso/internal/infer"
	"neso/internal/pb"
)

// isStateful reports whether the graph has variables that last from one run to the next.
func (s *source) isStateful() (bool, error) {
	if !s.isIR {
		return false, nil
	}
	graph, err := os.ReadFile(s.path)
	return regexp.MustCompile(`type\s*=\s*["']ReadValue["']`).Match(graph), err
}

// hasOneSlot reports whether an instance serves one sequence at a time.
func hasOneSlot(cfg *pb.ModelConfig) bool {
	return cmp.Or(cfg.GetSequenceBatching().GetOldest().GetMaxCandidateSequences(), cfg.GetMaxBatchSize()) <= 1
}

// checkStateIsPrivate refuses a configuration in which one caller would get another's state.
func checkStateIsPrivate(cfg *pb.ModelConfig) error {
	const problem = "it keeps state between runs (ReadValue), so each caller would get the last one's; "
	switch sequences := cfg.GetSequenceBatching(); {
	case sequences == nil:
		return infer.Errorf(infer.Unsupported, problem+"add sequence_batching, or export it with the state as inputs and outputs")
	case !hasOneSlot(cfg) && len(sequences.GetControlInput()) == 0:
		return infer.Errorf(infer.Unsupported, problem+"give an instance one sequence at a time, with max_batch_size and max_candidate_sequences of at most 1, "+
			"or give the graph a control_input by which it resets the state")
	default:
		return nil
	}
}

// forget gives the graph's variables their first values. The C API has no call for
// that, but a new request has its own.
func (in *instance) forget() error {
	fresh, err := in.model.newRequest()
	if err != nil {
		return err
	}
	in.request.Close()
	in.request = fresh
	return nil
}
