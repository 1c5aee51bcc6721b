package config

import (
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"neso/internal/infer"
)

// A treatment is what Neso does about a field that is set.
type treatment uint8

const (
	honoured  treatment = iota
	byBackend           // the backend honours it or warns
	warned              // it has no effect, and answers are right without it
	refused             // answers would be wrong without it
)

type support struct {
	treatment treatment
	reason    string
}

const (
	notByBackend = "this model's backend does not use it"
	ownCopies    = "Neso chooses how tensors reach a GPU"
)

// fieldSupport classes every field of the schema, by its path without indices.
// An entry covers the fields within it.
var fieldSupport = map[string]support{
	"name":                   {},
	"platform":               {},
	"backend":                {},
	"default_model_filename": {},
	"version_policy":         {},
	"max_batch_size":         {},
	"batch_input":            {},
	"batch_output":           {},
	"dynamic_batching":       {},
	"metric_tags":            {},
	"model_warmup":           {},
	"runtime":                {},
	"sequence_batching":      {},
	"ensemble_scheduling":    {},

	"model_transaction_policy.decoupled": {},
	"response_cache.enable":              {},
	"model_repository_agents.agents":     {},
	"model_metrics.metric_control":       {},
	"instance_group.rate_limiter":        {},

	"input.name":               {},
	"input.data_type":          {},
	"input.format":             {},
	"input.dims":               {},
	"input.reshape":            {},
	"input.is_shape_tensor":    {},
	"input.allow_ragged_batch": {},
	"input.optional":           {},

	"output.name":            {},
	"output.data_type":       {},
	"output.dims":            {},
	"output.reshape":         {},
	"output.label_filename":  {},
	"output.is_shape_tensor": {},

	"instance_group.name":    {},
	"instance_group.kind":    {},
	"instance_group.count":   {},
	"instance_group.passive": {},
	"instance_group.gpus":    {},

	"parameters":                          {treatment: byBackend},
	"model_operations":                    {treatment: byBackend},
	"optimization.graph":                  {treatment: byBackend},
	"optimization.execution_accelerators": {treatment: byBackend},

	"cc_model_filenames":                          {warned, notByBackend},
	"instance_group.secondary_devices":            {warned, notByBackend},
	"instance_group.profile":                      {warned, "profiles belong to TensorRT"},
	"instance_group.host_policy":                  {warned, "Neso does not pin instances to CPUs or NUMA nodes"},
	"optimization.priority":                       {warned, notByBackend},
	"optimization.cuda":                           {warned, notByBackend},
	"optimization.input_pinned_memory.enable":     {warned, ownCopies},
	"optimization.output_pinned_memory.enable":    {warned, ownCopies},
	"optimization.gather_kernel_buffer_threshold": {warned, ownCopies},
	"optimization.eager_batching":                 {warned, "a batch is formed when an instance has room for it"},

	"input.is_non_linear_format_io":  {refused, "tensors are in row-major order"},
	"output.is_non_linear_format_io": {refused, "tensors are in row-major order"},
}

// A setField is a field that has a value other than its default.
type setField struct {
	name, path string // without and with indices
	reason     string
}

// fieldsTreated lists the set fields of m that get a treatment, in schema order.
func fieldsTreated(want treatment, m protoreflect.Message, parentName, parentPath string) []setField {
	var found []setField
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		fd := fields.Get(i)
		if !m.Has(fd) {
			continue
		}
		name, path := join(parentName, fd.TextName()), join(parentPath, fd.TextName())
		switch s, classed := fieldSupport[name]; {
		case classed && s.treatment == want:
			found = append(found, setField{name, path, s.reason})
		case classed:
		case fd.IsList():
			list := m.Get(fd).List()
			for j := range list.Len() {
				found = append(found, fieldsTreated(want, list.Get(j).Message(), name, index(path, j))...)
			}
		default:
			found = append(found, fieldsTreated(want, m.Get(fd).Message(), name, path)...)
		}
	}
	return found
}

func (d *Draft) refuseUnsupported() error {
	if found := fieldsTreated(refused, d.cfg.ProtoReflect(), "", ""); len(found) > 0 {
		return infer.Errorf(infer.Unsupported, "%s: %s is not supported: %s", d.locate(found[0].path), found[0].name, found[0].reason)
	}
	return nil
}

func (c *completion) warnOfIdleFields(opts Options) {
	isLibrary := c.draft.isLibrary(opts)
	for _, f := range fieldsTreated(warned, c.draft.cfg.ProtoReflect(), "", "") {
		if !slices.Contains(c.desc.Honours, f.name) && (!isLibrary || slices.Contains(serverFields, f.name)) {
			c.warnf(f.path, "%s has no effect: %s", f.name, f.reason)
		}
	}
}
