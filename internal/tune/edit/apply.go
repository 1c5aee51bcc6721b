package edit

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rogpeppe/go-internal/diff"

	"neso/internal/config"
	"neso/internal/tune/search"
)

// Apply returns config.pbtxt with the settings, all but Variant, and everything else as
// it was written. It returns Text itself if they are the present ones. An edited file keeps
// CRLF line ends, but is UTF-8 with no byte-order mark, which is all that Triton reads.
func (m Model) Apply(s search.Settings) ([]byte, error) {
	now := m.settings()
	s.Variant = ""
	if s == now {
		return m.Text, nil
	}
	if err := m.check(s, now); err != nil {
		return nil, fmt.Errorf("model %q: %w", m.Served.GetName(), err)
	}
	text := m.Text
	if text == nil {
		text = writeOut(m.Served)
	}
	d, err := open(m.Served.GetName(), text)
	if err != nil {
		return nil, err
	}
	if s.Batch != now.Batch {
		m.setBatch(d, s)
	}
	if s.QueueDelay != now.QueueDelay || now.Batch == 0 && s.Batch > 0 {
		setDelay(d, s)
	}
	if s.Instances != now.Instances || s.Threads != now.Threads && m.dividesThreads() && m.hasTunableInstances() {
		m.setInstances(d, s)
	}
	if s.Threads != now.Threads || s.Instances != now.Instances && m.dividesThreads() && s.Threads > 0 {
		m.setThreads(d, s)
	}
	return d.bytes(m.Text)
}

func (m Model) check(s, now search.Settings) error {
	switch {
	case s.Batch < 0 || s.QueueDelay < 0 || s.Instances < 1 || s.Threads < 0:
		return fmt.Errorf("the settings %+v are out of range", s)
	case s.Batch == 0 && (now.Batch > 0 || s.QueueDelay > 0):
		return errors.New("its queue cannot be removed; ask for a batch of 1")
	case (s.Batch != now.Batch || s.QueueDelay != now.QueueDelay) && s.Batch > m.maxBatch():
		return fmt.Errorf("it cannot take batches of %d, as the most is %d", s.Batch, m.maxBatch())
	case s.Instances != now.Instances && !m.hasTunableInstances():
		return fmt.Errorf("its instances cannot be changed from %d", now.Instances)
	case s.Threads != now.Threads && m.threadsKey() == "":
		return fmt.Errorf("backend %q has no setting for threads", m.Served.GetBackend())
	default:
		return nil
	}
}

// limitFor returns a max_batch_size that still takes whatever clients and ensembles may send.
func (m Model) limitFor(s search.Settings) int {
	if limit := int(m.Served.GetMaxBatchSize()); limit > 0 {
		return max(limit, s.Batch)
	}
	limit := max(s.Batch, m.Rows, DefaultRows)
	for _, caller := range m.Callers {
		limit = max(limit, int(caller.GetMaxBatchSize()))
	}
	for _, sample := range m.Served.GetModelWarmup() {
		limit = max(limit, int(warmupRows(sample)))
	}
	return limit
}

// batcher returns the dynamic_batching block, which it adds if need be.
func batcher(d *document) path {
	if d.Config.GetDynamicBatching() == nil {
		d.add(root, "dynamic_batching {\n}")
	}
	return path(root).at("dynamic_batching", 0)
}

// setBatch makes a batch below the limit the preferred size, which the batcher does not exceed.
func (m Model) setBatch(d *document, s search.Settings) {
	if m.Served.GetMaxBatchSize() == 0 {
		moveRowsOutOfDims(d)
	}
	limit := m.limitFor(s)
	if limit != int(d.Config.GetMaxBatchSize()) {
		d.set(root, "max_batch_size", strconv.Itoa(limit))
	}
	if block := batcher(d); s.Batch < limit || len(d.values(block, "preferred_batch_size")) > 0 {
		d.setList(block, "preferred_batch_size", strconv.Itoa(s.Batch))
	}
}

func setDelay(d *document, s search.Settings) {
	if delay := uint64(s.QueueDelay.Microseconds()); delay != d.Config.GetDynamicBatching().GetMaxQueueDelayMicroseconds() {
		d.set(batcher(d), "max_queue_delay_microseconds", strconv.FormatUint(delay, 10))
	}
}

func (m Model) setInstances(d *document, s search.Settings) {
	count := strconv.Itoa(s.Instances)
	if len(d.Config.GetInstanceGroup()) == 0 {
		d.add(root, "instance_group [ { count: "+count+" } ]")
	} else {
		d.set(path(root).at("instance_group", 0), "count", count)
	}
	// Instances beyond OpenVINO's streams would only wait.
	if m.dividesThreads() && d.Config.GetParameters()["NUM_STREAMS"] != nil {
		setParameter(d, "NUM_STREAMS", count)
	}
}

func (m Model) setThreads(d *document, s search.Settings) {
	switch key := m.threadsKey(); {
	case s.Threads == 0:
		for i := range slices.Backward(d.values(root, "parameters")) {
			if d.scalar(path(root).at("parameters", i), "key") == key {
				d.removeValue(root, "parameters", i)
			}
		}
	case m.dividesThreads():
		setParameter(d, key, strconv.Itoa(s.Threads*s.Instances))
	default:
		setParameter(d, key, strconv.Itoa(s.Threads))
	}
}

// setParameter changes the last entry with the key, which is the one in force.
func setParameter(d *document, key, value string) {
	value = strconv.Quote(value)
	block := "value { string_value: " + value + " }"
	for i := range slices.Backward(d.values(root, "parameters")) {
		switch entry := path(root).at("parameters", i); {
		case d.scalar(entry, "key") != key:
			continue
		case len(d.values(entry, "value")) == 0:
			d.add(entry, block)
		default:
			d.set(entry.at("value", 0), "string_value", value)
		}
		return
	}
	d.add(root, fmt.Sprintf("parameters { key: %q %s }", key, block))
}

// Diff returns a unified diff of two versions of a configuration, or "" if only their
// encodings differ. A missing one is nil.
func Diff(name string, before, after []byte) string {
	plain := func(data []byte) []byte {
		if outline, err := config.ParseOutline(name, data); err == nil {
			return []byte(outline.Text)
		}
		return data
	}
	oldName := "a/" + name
	if before == nil {
		oldName = "/dev/null"
	}
	_, unified, _ := strings.Cut(string(diff.Diff(oldName, plain(before), "b/"+name, plain(after))), "\n")
	return unified
}
