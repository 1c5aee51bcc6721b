package config

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/spelling"
	"neso/internal/tensor"
)

// A Port is a tensor as one end of a connection in an ensemble declares it.
type Port struct {
	Type pb.DataType
	// Dims leave out the batch dimension, which comes first if Batched is set.
	Dims    tensor.Shape
	Batched bool
}

// MemberPort returns a member's input or output, which has no Type if there is none.
func MemberPort(member *pb.ModelConfig, isInput bool, name string) Port {
	t, ok := findTensor(member, isInput, name)
	if !ok {
		return Port{}
	}
	return Port{*t.dataType, *t.dims, member.GetMaxBatchSize() > 0 && !t.isShapeTensor}
}

// EnsemblePort is MemberPort for the ensemble itself, whose steps see its tensors reshaped.
func EnsemblePort(ensemble *pb.ModelConfig, isInput bool, name string) Port {
	p := MemberPort(ensemble, isInput, name)
	if t, ok := findTensor(ensemble, isInput, name); ok && *t.reshape != nil {
		p.Dims = (*t.reshape).GetShape()
	}
	return p
}

func findTensor(cfg *pb.ModelConfig, isInput bool, name string) (declared, bool) {
	for _, t := range tensorsOf(cfg) {
		if t.name == name && (t.kind == "input") == isInput {
			return t, true
		}
	}
	return declared{}, false
}

func (p Port) shape() tensor.Shape {
	if p.Batched {
		return append(tensor.Shape{tensor.Variable}, p.Dims...)
	}
	return p.Dims
}

// meets reports whether some tensor suits both ports. Where only one batches, the
// other may declare the batch dimension itself, or do without it for a single row.
func (p Port) meets(other Port) bool {
	overlap := func(a, b int64) bool { return a == b || a == tensor.Variable || b == tensor.Variable }
	return slices.EqualFunc(p.Dims, other.Dims, overlap) || slices.EqualFunc(p.shape(), other.shape(), overlap)
}

// An outlet is where one of an ensemble's tensors comes from.
type outlet struct {
	Port
	step *step // nil for the ensemble's inputs
}

func (o outlet) String() string {
	if o.step == nil {
		return "the ensemble's input"
	}
	return o.step.String()
}

// A fitting is one check of an ensemble against its members.
type fitting struct {
	*completion
	members []*pb.ModelConfig
	outlets map[string]outlet
	streams map[*step]*step // streamOf's results
}

// WithMembers checks a resolved ensemble against the complete configuration of each
// step's model. The draft that it returns is decoupled exactly if one of them is.
func (d *Draft) WithMembers(members []*pb.ModelConfig) (*Draft, error) {
	c, err := d.settleTensors(Description{}, Options{})
	if err != nil {
		return nil, err
	}
	f := &fitting{completion: c, members: members, outlets: map[string]outlet{}, streams: map[*step]*step{}}
	if err := f.check(); err != nil {
		return nil, err
	}
	isDecoupled := slices.ContainsFunc(members, func(m *pb.ModelConfig) bool { return m.GetModelTransactionPolicy().GetDecoupled() })
	if d.cfg.GetModelTransactionPolicy().GetDecoupled() && !isDecoupled {
		c.warnf("model_transaction_policy", "decoupled has no effect: an ensemble is decoupled only if a member is")
	}
	fitted := *d
	fitted.cfg, fitted.warnings = proto.CloneOf(d.cfg), c.warnings
	fitted.cfg.ModelTransactionPolicy = &pb.ModelTransactionPolicy{Decoupled: isDecoupled}
	return &fitted, nil
}

func (f *fitting) member(s *step) *pb.ModelConfig { return f.members[s.number-1] }

func (f *fitting) check() error {
	steps := stepsOf(f.cfg)
	for _, input := range f.cfg.GetInput() {
		f.outlets[input.GetName()] = outlet{Port: EnsemblePort(f.cfg, true, input.GetName())}
	}
	for i := range steps {
		s := &steps[i]
		if err := f.checkMember(s); err != nil {
			return err
		}
		for _, m := range s.outputs {
			f.outlets[m.ours] = outlet{MemberPort(f.member(s), false, m.theirs), s}
		}
	}
	for i := range steps {
		s := &steps[i]
		for _, m := range s.inputs {
			reader := fmt.Sprintf("input %s of %v", infer.Quote(m.theirs), s)
			if err := f.checkConnection(m.path, m.ours, s.inputs[0].ours, reader, MemberPort(f.member(s), true, m.theirs)); err != nil {
				return err
			}
		}
	}
	for i, output := range f.cfg.GetOutput() {
		name := output.GetName()
		if err := f.checkConnection(index("output", i), name, f.cfg.GetOutput()[0].GetName(), "the ensemble's output", EnsemblePort(f.cfg, false, name)); err != nil {
			return err
		}
	}
	return nil
}

func (f *fitting) checkMember(s *step) error {
	member := f.member(s)
	if theirs := member.GetMaxBatchSize(); theirs > 0 && theirs < f.cfg.GetMaxBatchSize() {
		return f.fixf("max_batch_size", fmt.Sprintf("max_batch_size: %d", theirs),
			"the ensemble allows batches of %d, but %v only allows %d", f.cfg.GetMaxBatchSize(), s, theirs)
	}
	names := map[string][]string{}
	for _, t := range tensorsOf(member) {
		names[t.kind] = append(names[t.kind], t.name)
	}
	for _, m := range slices.Concat(s.inputs, s.outputs) {
		switch known := names[m.kind]; {
		case slices.Contains(known, m.theirs):
		case slices.Contains(known, m.ours) && spelling.Nearest(m.theirs, []string{m.ours}) == "":
			return f.errBackwards(*s, m)
		default:
			return f.unknownName(m.path+".key", "key: %q", s.String(), m.kind, m.theirs, known)
		}
	}
	for _, input := range member.GetInput() {
		if _, fed := s.GetInputMap()[input.GetName()]; !fed && !input.GetOptional() {
			return f.errorf(s.path, "input %s of %v is not mapped to any ensemble tensor; add: %s",
				infer.Quote(input.GetName()), s, printable(fmt.Sprintf(`input_map { key: %q value: "ENSEMBLE_TENSOR" }`, input.GetName())))
		}
	}
	return nil
}

// checkConnection checks a tensor against one of its readers, which also reads companion.
func (f *fitting) checkConnection(path, name, companion, reader string, wanted Port) error {
	switch from := f.outlets[name]; {
	case from.Type != wanted.Type:
		return f.errorf(path, "tensor %s has an inconsistent data type: %v from %v, but %v as %s; make the two the same",
			infer.Quote(name), from.Type, from, wanted.Type, reader)
	case !from.meets(wanted):
		return f.errorf(path, "tensor %s has an inconsistent shape: %v from %v, but %v as %s; correct the dims, which leave out the first dimension if max_batch_size is above 0",
			infer.Quote(name), from.shape(), from, wanted.shape(), reader)
	case f.streamOf(name) != f.streamOf(companion):
		return f.errorf(path, "tensor %s comes %s, but %s comes %s, so they cannot be paired for %s; pass both through the same decoupled model",
			infer.Quote(name), f.cadence(name), infer.Quote(companion), f.cadence(companion), reader)
	}
	return nil
}

// streamOf returns the decoupled step whose every response yields a value of the
// tensor, or nil if it has one value a request.
func (f *fitting) streamOf(name string) *step {
	s := f.outlets[name].step
	if s == nil || f.member(s).GetModelTransactionPolicy().GetDecoupled() {
		return s
	}
	if _, known := f.streams[s]; !known {
		f.streams[s] = f.streamOf(s.inputs[0].ours)
	}
	return f.streams[s]
}

func (f *fitting) cadence(name string) string {
	if s := f.streamOf(name); s != nil {
		return fmt.Sprintf("with each response of %v", s)
	}
	return "once a request"
}
