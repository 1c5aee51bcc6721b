package ensemble

import (
	"fmt"
	"maps"
	"slices"

	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
)

// defaultWindow is how many responses a decoupled member may be ahead of the steps
// and the reader after it, without max_inflight_requests.
const defaultWindow = 32

// maxBacklog is how many responses a member that cannot be held back may be ahead
// before the request fails.
const maxBacklog = 4096

// A graph is an ensemble's steps, laid out for running. Only its limiters change.
type graph struct {
	first *stage
	// nodes has each step after those that feed it, and then the ensemble's outputs.
	nodes []*node
	// forks says that several calls of one request may be open at once.
	forks bool
	// everything is the demand of a request for all outputs.
	everything *demand
	// firstStateful is the first node whose member has sequences, or nil.
	firstStateful *node
}

// keeps reports whether a member may keep state for the sequence.
func (g *graph) keeps(s infer.Sequence) bool { return g.firstStateful != nil && s.ID != nil }

// A stage is a part of the graph in which each tensor has one value.
type stage struct {
	// sources are the ensemble's inputs, or the outputs of a decoupled step.
	sources []source
	// nodes ends with the exit, which all others lead to: a decoupled step or the outputs.
	nodes []*node
	slots int // the nodes' inputs, all told
}

func (s *stage) exit() *node { return s.nodes[len(s.nodes)-1] }

// A node is a step, or else the ensemble's outputs, which have no model.
type node struct {
	id        int // in graph.nodes
	stage     *stage
	index     int // in stage.nodes
	firstSlot int // of its inputs, among the stage's
	inputs    int

	label    string // for messages
	model    string
	version  int64
	stateful bool
	onDevice bool // its model takes inputs on a card
	outputs  []source
	inflight limiter // shared by all requests

	// For a decoupled step: the stage that each response starts, and the most
	// responses that may be in it. One more waits or, with neverWaits, fails the run.
	next       *stage
	window     int
	neverWaits bool
}

func (n *node) keeps(s infer.Sequence) bool { return n.stateful && s.ID != nil }

// A source is a tensor under its producer's name, and where it goes.
type source struct {
	name  string
	edges []edge
}

// An edge leads to one input of a node.
type edge struct {
	to   *node
	slot int
	name string // the input's
	// rank is what the input has, with any batch dimension.
	rank int
	// One is set where only one end batches.
	entersBatch, leavesBatch bool
	// borrowed marks an input of the ensemble that is also its output.
	borrowed bool
}

// A compiler builds a graph backwards from its outputs.
type compiler struct {
	*graph
	cfg       *pb.ModelConfig
	members   []Member
	producers map[string]int // a step's position, by the tensors that it writes
	outlets   map[string]outlet
	streams   map[*node]Traits // the decoupled steps so far, and their models
}

// An outlet is a source, with what an edge from it needs to know.
type outlet struct {
	*source
	producer *node // nil for the ensemble's inputs
	stage    *stage
	batched  bool
}

func compile(cfg *pb.ModelConfig, members []Member) *graph {
	c := &compiler{
		graph: &graph{first: &stage{sources: make([]source, len(cfg.GetInput()))}}, cfg: cfg, members: members,
		producers: map[string]int{}, outlets: map[string]outlet{}, streams: map[*node]Traits{},
	}
	for i, input := range cfg.GetInput() {
		name := input.GetName()
		c.first.sources[i].name = name
		c.outlets[name] = outlet{&c.first.sources[i], nil, c.first, config.EnsemblePort(cfg, true, name).Batched}
	}
	for i, step := range cfg.GetEnsembleScheduling().GetStep() {
		for _, ours := range step.GetOutputMap() {
			c.producers[ours] = i
		}
	}
	outputs := map[string]string{}
	for _, output := range cfg.GetOutput() {
		outputs[output.GetName()] = output.GetName()
	}
	c.add(&node{label: "the outputs"}, outputs, func(name string) config.Port { return config.EnsemblePort(cfg, false, name) })
	c.everything = c.demandOf(&infer.Request{})
	return c.graph
}

// add places a node after all that feed it. inputs maps its names to the ensemble's.
func (c *compiler) add(n *node, inputs map[string]string, portOf func(string) config.Port) {
	names := slices.Sorted(maps.Keys(inputs))
	for _, name := range names {
		if _, ok := c.outlets[inputs[name]]; !ok {
			c.addStep(c.producers[inputs[name]])
		}
	}
	n.stage = c.outlets[inputs[names[0]]].stage
	n.id, n.index, n.firstSlot, n.inputs = len(c.nodes), len(n.stage.nodes), n.stage.slots, len(names)
	// In a chain, each node reads from the one before it.
	follows := n.index == 0
	for _, name := range names {
		from, port := c.outlets[inputs[name]], portOf(name)
		follows = follows || from.producer == n.stage.nodes[n.index-1]
		e := edge{
			to: n, slot: n.stage.slots, name: name, rank: len(port.Dims),
			entersBatch: port.Batched && !from.batched, leavesBatch: from.batched && !port.Batched,
			borrowed: n.model == "" && from.producer == nil,
		}
		if port.Batched {
			e.rank++
		}
		from.edges = append(from.edges, e)
		n.stage.slots++
	}
	c.forks = c.forks || !follows
	c.nodes, n.stage.nodes = append(c.nodes, n), append(n.stage.nodes, n)
}

func (c *compiler) addStep(position int) {
	scheduling, member, traits := c.cfg.GetEnsembleScheduling(), c.members[position].Config, c.members[position].Traits
	step, limit := scheduling.GetStep()[position], int(scheduling.GetMaxInflightRequests())
	n := &node{
		label: fmt.Sprintf("step %d (model %s)", position+1, infer.Quote(step.GetModelName())),
		model: step.GetModelName(), version: step.GetModelVersion(), stateful: traits.MaxIdle > 0, onDevice: traits.TakesDeviceInputs,
		outputs: make([]source, len(step.GetOutputMap())), inflight: newLimiter(limit),
	}
	c.add(n, step.GetInputMap(), func(name string) config.Port { return config.MemberPort(member, true, name) })
	if n.stateful && c.firstStateful == nil {
		c.firstStateful = n
	}

	destination := n.stage
	if member.GetModelTransactionPolicy().GetDecoupled() {
		c.openStream(n, traits, limit)
		destination = n.next
	}
	for i, name := range slices.Sorted(maps.Keys(step.GetOutputMap())) {
		n.outputs[i].name = name
		c.outlets[step.GetOutputMap()[name]] = outlet{&n.outputs[i], n, destination, config.MemberPort(member, false, name).Batched}
	}
}

func (c *compiler) openStream(n *node, traits Traits, limit int) {
	c.forks = true
	n.next, n.window = &stage{sources: n.outputs}, defaultWindow
	if limit > 0 {
		n.window = limit
	}
	// An instance that is held back cannot serve the later step that would let it go on.
	for earlier, theirs := range c.streams {
		if traits.sharesStreamer(theirs) {
			earlier.window, earlier.neverWaits = max(earlier.window, maxBacklog), true
		}
	}
	c.streams[n] = traits
}

// A demand is the part of a graph that a request's outputs need.
type demand struct {
	// outputs has, by node id, what to ask of each step. A step with none is skipped.
	outputs [][]infer.RequestedOutput
	request *infer.Request
}

func (g *graph) demandOf(r *infer.Request) *demand {
	d := &demand{outputs: make([][]infer.RequestedOutput, len(g.nodes)), request: r}
	for _, n := range slices.Backward(g.nodes) {
		var wanted []infer.RequestedOutput
		for _, output := range n.outputs {
			if slices.ContainsFunc(output.edges, d.includes) {
				wanted = append(wanted, infer.RequestedOutput{Name: output.name, OnDevice: slices.ContainsFunc(output.edges, d.takesOnDevice)})
			}
		}
		d.outputs[n.id] = slices.Clip(wanted)
	}
	return d
}

// takesOnDevice reports whether the far end of an edge can use a tensor that is on a card.
func (d *demand) takesOnDevice(e edge) bool {
	if e.to.model == "" {
		return d.request.WantsOnDevice(e.name)
	}
	return e.to.onDevice && d.includes(e)
}

func (d *demand) includes(e edge) bool {
	if e.to.model == "" {
		return d.request.Wants(e.name)
	}
	return len(d.outputs[e.to.id]) > 0
}
