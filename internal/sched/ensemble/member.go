package ensemble

import (
	"slices"
	"time"

	"neso/internal/infer"
	"neso/internal/pb"
)

// A Member is a step's model.
type Member struct {
	Config *pb.ModelConfig
	Traits
}

// Traits are what an ensemble needs to know of a model and, if that is an ensemble
// too, of its members at any depth.
type Traits struct {
	// MaxIdle is the longest that any of them keeps an idle sequence, or 0 if none has sequences.
	MaxIdle time.Duration
	// Streamers names those that are decoupled and have instances, in order.
	Streamers []string
	// TakesDeviceInputs says that any of them takes inputs on a card. A configuration
	// does not tell, so for a model that is no ensemble TraitsOf leaves it to its caller.
	TakesDeviceInputs bool
}

// TraitsOf takes a complete configuration, and for an ensemble its members.
func TraitsOf(cfg *pb.ModelConfig, members []Member) Traits {
	t := Traits{MaxIdle: infer.Microseconds(cfg.GetSequenceBatching().GetMaxSequenceIdleMicroseconds())}
	if len(members) == 0 && cfg.GetModelTransactionPolicy().GetDecoupled() {
		t.Streamers = []string{cfg.GetName()}
	}
	for _, member := range members {
		t.MaxIdle, t.Streamers = max(t.MaxIdle, member.MaxIdle), append(t.Streamers, member.Streamers...)
		t.TakesDeviceInputs = t.TakesDeviceInputs || member.TakesDeviceInputs
	}
	slices.Sort(t.Streamers)
	t.Streamers = slices.Compact(t.Streamers)
	return t
}

func (t Traits) sharesStreamer(other Traits) bool {
	return slices.ContainsFunc(t.Streamers, func(name string) bool { return slices.Contains(other.Streamers, name) })
}
