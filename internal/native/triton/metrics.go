package triton

import (
	"fmt"
	"strings"

	"neso/internal/infer"
)

// Metrics are those that a backend defines. They last until its model is unloaded.
type Metrics interface {
	// DefineFamily takes "counter", "gauge" or "histogram".
	DefineFamily(name, description, kind string) error
	DefineMetric(family string, labels map[string]string, buckets []float64) (metric int, err error)
	// UpdateMetric takes "increment", "set" or "observe".
	UpdateMetric(metric int, operation string, value float64) error
	ReadMetric(metric int) (float64, error)
}

var (
	metricKinds   = map[uint64]string{0: "counter", 1: "gauge", 2: "histogram"}
	metricUpdates = map[uint64]string{metricIncrement: "increment", metricSet: "set", metricObserve: "observe"}
)

func (h *Host) metric(m *cMetric) uintptr {
	var err error
	switch m.operation {
	case familyNew:
		err = h.defineFamily(m)
	case familyDelete:
		h.mu.Lock()
		delete(h.families, m.family)
		h.mu.Unlock()
	case metricNew:
		err = h.defineMetric(m)
	case metricDelete:
	case metricIncrement, metricSet, metricObserve:
		err = h.server.UpdateMetric(int(m.metric), metricUpdates[m.operation], m.value)
	case metricValue:
		m.value, err = h.server.ReadMetric(int(m.metric))
	default:
		err = infer.Errorf(infer.Unsupported, "there is no operation %d on metrics", m.operation)
	}
	return h.giveError(err)
}

func (h *Host) defineFamily(m *cMetric) error {
	name := strings.Clone(m.name)
	if err := h.server.DefineFamily(name, strings.Clone(m.description), metricKinds[m.kind]); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	m.family = h.newHandle()
	h.families[m.family] = name
	return nil
}

func (h *Host) defineMetric(m *cMetric) error {
	h.mu.Lock()
	family := h.families[m.family]
	h.mu.Unlock()
	labels := map[string]string{}
	for _, label := range parametersFrom(m.labels) {
		labels[label.Key] = fmt.Sprint(label.Value)
	}
	number, err := h.server.DefineMetric(family, labels, append([]float64(nil), m.buckets.items()...))
	m.metric = uint64(number)
	return err
}
