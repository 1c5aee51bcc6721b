package console

import (
	"cmp"
	"encoding/json"
	"strconv"
	"time"

	"neso/internal/access"
	"neso/internal/infer"
	"neso/internal/lifecycle"
	"neso/internal/observe"
)

// A state is all that the page polls for, less what the request may not see.
// web/types.js mirrors it. Versions are strings, as JavaScript would round them.
type state struct {
	// Denied is by the names in abilities.
	Denied   map[string]denial `json:"denied"`
	Draining bool              `json:"draining,omitempty"`
	Server   *identity         `json:"server,omitempty"`
	Catalog  *catalog          `json:"catalog,omitempty"`
	Activity *activity         `json:"activity,omitempty"`
}

// abilities are the page's names for what it may want to do.
var abilities = map[string]access.Action{
	"metadata": access.ReadMetadata, "index": access.ReadIndex, "statistics": access.ReadStatistics, "config": access.ReadConfig,
	"infer": access.Infer, "languageModels": access.ListLanguageModels, "control": access.ChangeModels,
}

type denial struct {
	NeedsKey bool   `json:"needsKey,omitempty"`
	Message  string `json:"message"`
}

type identity struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

type catalog struct {
	Mode   lifecycle.Mode `json:"mode"`
	Models []model        `json:"models"`
}

type model struct {
	Name     string    `json:"name"`
	Backend  string    `json:"backend,omitempty"`
	Writes   bool      `json:"writes,omitempty"`
	Stored   []string  `json:"stored,omitempty"`
	Versions []version `json:"versions"`
}

type version struct {
	Version string `json:"version,omitempty"`
	State   string `json:"state"`
	Reason  string `json:"reason,omitempty"`
}

// An activity's counters are cumulative, so the server keeps no history. Times are in seconds.
type activity struct {
	Started   int64             `json:"started"`
	Uptime    float64           `json:"uptime"`
	Bounds    []float64         `json:"bounds"`
	Traffic   []traffic         `json:"traffic"`
	Budget    int64             `json:"budget"`
	Memory    []memory          `json:"memory"`
	Snapshots map[string]uint64 `json:"snapshots,omitempty"`
}

type traffic struct {
	Model     string   `json:"model"`
	Version   string   `json:"version"`
	Series    uint32   `json:"series"`
	Successes uint64   `json:"successes"`
	Failures  uint64   `json:"failures"`
	Latency   float64  `json:"latency"`
	Buckets   []uint64 `json:"buckets"`
	Batches   uint64   `json:"batches"`
	Rows      uint64   `json:"rows"`
}

type memory struct {
	Model   string `json:"model"`
	Mapped  int64  `json:"mapped"`
	Private int64  `json:"private"`
	Parked  int64  `json:"parked"`
}

func (c *Console) state(r Request) (Reply, error) {
	s := state{Denied: map[string]denial{}}
	for name, action := range abilities {
		if d := r.Check(action); d != nil {
			s.Denied[name] = denial{d.Reason == access.NoKey, d.Message}
		}
	}
	if r.Check(access.Probe) == nil {
		s.Draining = c.Models.Draining()
	}
	if r.Check(access.ReadMetadata) == nil {
		metadata := c.Models.Metadata()
		s.Server = &identity{metadata.GetName(), metadata.GetVersion()}
	}
	if r.Check(access.ReadIndex) == nil {
		s.Catalog = c.catalog(r)
	}
	if r.Check(access.ReadStatistics) == nil {
		s.Activity = c.activity()
	}
	body, err := json.Marshal(s)
	return Reply{ContentType: jsonType, Body: body}, err
}

// catalog adds to the repository index only what another route would tell the request.
func (c *Console) catalog(r Request) *catalog {
	seesConfig := r.Check(access.ReadConfig) == nil
	seesBackend := seesConfig || r.Check(access.ReadMetadata) == nil
	seesWriters := seesConfig || r.Check(access.ListLanguageModels) == nil
	all := &catalog{Mode: cmp.Or(c.Mode, lifecycle.None), Models: []model{}}
	for _, summary := range c.Models.Summaries() {
		m := model{Name: summary.Name, Writes: seesWriters && summary.Writes}
		if seesBackend {
			m.Backend = summary.Backend
		}
		for _, number := range summary.Stored {
			m.Stored = append(m.Stored, strconv.FormatInt(number, 10))
		}
		for _, status := range summary.Versions {
			m.Versions = append(m.Versions, versionOf(status))
		}
		all.Models = append(all.Models, m)
	}
	return all
}

// versionOf tells apart what the repository index leaves to its reasons.
func versionOf(status lifecycle.Status) version {
	v := version{State: "unloaded", Reason: status.Reason}
	if status.Version != infer.Latest {
		v.Version = strconv.FormatInt(status.Version, 10)
	}
	switch {
	case status.Failed:
		v.State = "failed"
	case status.Asleep():
		v.State = "asleep"
	case status.State == lifecycle.Ready:
		v.State = "ready"
	case status.State == lifecycle.Loading:
		v.State = "loading"
	case status.State == lifecycle.Unloading:
		v.State = "unloading"
	}
	if v.Reason == v.State {
		v.Reason = ""
	}
	return v
}

func (c *Console) activity() *activity {
	a := &activity{
		Started: c.Started.UnixMilli(), Uptime: time.Since(c.Started).Seconds(), Budget: c.MemoryBudget,
		Traffic: []traffic{}, Memory: []memory{},
	}
	for _, bound := range observe.LatencyBounds() {
		a.Bounds = append(a.Bounds, bound.Seconds())
	}
	for _, t := range c.Traffic() {
		a.Traffic = append(a.Traffic, traffic{
			t.Model, strconv.FormatInt(t.Version, 10), t.Series, t.Successes, t.Failures, t.Latency.Seconds(), t.LatencyBuckets[:], t.Batches, t.Rows,
		})
	}
	usage := c.Models.Usage()
	for name, held := range usage.Loaded {
		a.Memory = append(a.Memory, memory{name, held.Mapped, held.Private, usage.Parked[name]})
	}
	for name, parked := range usage.Parked {
		if _, loaded := usage.Loaded[name]; !loaded {
			a.Memory = append(a.Memory, memory{Model: name, Parked: parked})
		}
	}
	if c.SnapshotLoads != nil {
		hits, misses := c.SnapshotLoads()
		a.Snapshots = map[string]uint64{"hits": hits, "misses": misses}
	}
	return a
}
