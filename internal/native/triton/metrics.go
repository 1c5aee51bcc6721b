package triton

import (
	"fmt"
	"strings"
	"sync"

	"neso/internal/infer"
)

// Metrics are those that a backend defines.
type Metrics interface {
	// DefineFamily takes "counter", "gauge" or "histogram".
	DefineFamily(name, description, kind string) error
	DefineMetric(family string, labels map[string]string, buckets []float64) (metric int, err error)
	// UpdateMetric takes "increment", "set" or "observe".
	UpdateMetric(metric int, operation string, value float64) error
	ReadMetric(metric int) (float64, error)
	DeleteMetric(metric int)
	DeleteFamily(name string)
}

var (
	metricKinds   = map[uint64]string{0: "counter", 1: "gauge", 2: "histogram"}
	metricUpdates = map[uint64]string{metricIncrement: "increment", metricSet: "set", metricObserve: "observe"}
)

func (h *Host) metric(m *cMetric) uintptr {
	var err error
	switch m.operation {
	case familyNew:
		err = h.metrics.defineFamily(h.server, m)
	case familyDelete:
		h.metrics.deleteFamily(h.server, m.family)
	case metricNew:
		err = h.metrics.defineMetric(h.server, m)
	case metricDelete:
		h.metrics.deleteMetric(h.server, int(m.metric))
	case metricIncrement, metricSet, metricObserve:
		err = h.server.UpdateMetric(int(m.metric), metricUpdates[m.operation], m.value)
	case metricValue:
		m.value, err = h.server.ReadMetric(int(m.metric))
	default:
		err = infer.Errorf(infer.Unsupported, "there is no operation %d on metrics", m.operation)
	}
	return h.giveError(err)
}

// metricHandles counts the backend's handles. Several may stand for one family or series,
// which the server is to keep until the last is deleted.
type metricHandles struct {
	mu         sync.Mutex // held while the server is told, so that no deletion overtakes a definition
	lastFamily uint64
	families   map[uint64]string
	ofFamily   map[string]int
	ofSeries   map[int]int
}

func (all *metricHandles) defineFamily(server Metrics, m *cMetric) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	name := strings.Clone(m.name)
	if err := server.DefineFamily(name, strings.Clone(m.description), metricKinds[m.kind]); err != nil {
		return err
	}
	all.lastFamily++
	m.family, all.families[all.lastFamily] = all.lastFamily, name
	all.ofFamily[name]++
	return nil
}

func (all *metricHandles) deleteFamily(server Metrics, handle uint64) {
	all.mu.Lock()
	defer all.mu.Unlock()
	name := all.families[handle]
	delete(all.families, handle)
	if all.ofFamily[name]--; all.ofFamily[name] == 0 {
		delete(all.ofFamily, name)
		server.DeleteFamily(name)
	}
}

func (all *metricHandles) defineMetric(server Metrics, m *cMetric) error {
	labels := map[string]string{}
	for _, label := range parametersFrom(m.labels) {
		labels[label.Key] = fmt.Sprint(label.Value)
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	number, err := server.DefineMetric(all.families[m.family], labels, append([]float64(nil), m.buckets.items()...))
	if err != nil {
		return err
	}
	m.metric = uint64(number)
	all.ofSeries[number]++
	return nil
}

func (all *metricHandles) deleteMetric(server Metrics, number int) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.ofSeries[number]--; all.ofSeries[number] == 0 {
		delete(all.ofSeries, number)
		server.DeleteMetric(number)
	}
}
