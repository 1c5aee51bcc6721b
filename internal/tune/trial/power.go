package trial

import (
	"io/fs"
	"path"
	"strconv"
	"strings"
)

// A PowerMeter reads the energy counters of the machine's processors and cards.
type PowerMeter struct {
	root fs.FS
	// zones are RAPL's folders for whole packages. The others count the same energy again.
	zones []string
	cards func() (joules float64, ok bool)
}

// NewPowerMeter takes the file system's root, and a reader of the cards' counters.
func NewPowerMeter(root fs.FS, cards func() (joules float64, ok bool)) *PowerMeter {
	m := &PowerMeter{root: root, cards: cards}
	zones, _ := fs.Glob(root, "sys/class/powercap/intel-rapl:*") // the pattern is valid
	for _, zone := range zones {
		name, _ := fs.ReadFile(root, path.Join(zone, "name"))
		// On most systems only root may read the counter.
		if strings.HasPrefix(string(name), "package") && m.joules(zone, "energy_uj") > 0 {
			m.zones = append(m.zones, zone)
		}
	}
	return m
}

// Source names what reports power, or is empty if nothing does.
func (m *PowerMeter) Source() string {
	var sources []string
	if _, ok := m.cards(); ok {
		sources = append(sources, "NVML")
	}
	if len(m.zones) > 0 {
		sources = append(sources, "RAPL")
	}
	return strings.Join(sources, " and ")
}

// energy is one reading, in joules.
type energy struct {
	cards float64
	zones []float64
}

func (m *PowerMeter) read() (e energy) {
	e.cards, _ = m.cards()
	for _, zone := range m.zones {
		e.zones = append(e.zones, m.joules(zone, "energy_uj"))
	}
	return e
}

func (m *PowerMeter) joulesSince(before energy) float64 {
	now := m.read()
	used := max(now.cards-before.cards, 0)
	for i, zone := range m.zones {
		if used += now.zones[i] - before.zones[i]; now.zones[i] < before.zones[i] {
			used += m.joules(zone, "max_energy_range_uj") // the counter has wrapped
		}
	}
	return used
}

func (m *PowerMeter) joules(zone, file string) float64 {
	text, _ := fs.ReadFile(m.root, path.Join(zone, file)) // what cannot be read counts as zero
	micro, _ := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	return micro / 1e6
}
