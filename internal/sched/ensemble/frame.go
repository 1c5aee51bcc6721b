package ensemble

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/tensor"
)

// A frame is one pass through a stage. Every node is visited once, even if it is
// not needed or the run has failed, and its visit releases its inputs.
type frame struct {
	run   *run
	stage *stage
	// slots has the nodes' inputs, each with a reference of its own. One that has no
	// name is absent.
	slots    []tensor.Tensor
	nodes    []progress
	ready    []*node // those that need only the stage's sources
	branches sync.WaitGroup

	lane   *lane // nil outside a sequence
	order  turn  // at the exit, among the frames of one stream
	isLast bool  // its response is the request's last
}

type progress struct {
	arrived atomic.Int32 // inputs that are settled, present or not
	// sequence is set if a member upstream chose one, in place of the request's.
	sequence atomic.Pointer[infer.Sequence]
	turn     turn // among the frames of one sequence
}

func (r *run) newFrame(s *stage, sequenceID any) *frame {
	f := &frame{run: r, stage: s, slots: make([]tensor.Tensor, s.slots), nodes: make([]progress, len(s.nodes))}
	if sequenceID != nil {
		r.lanes.join(f, sequenceID)
	}
	return f
}

// play returns when the frame is done, with all the frames that it gave rise to.
func (f *frame) play() {
	f.advance(f.ready)
	f.branches.Wait()
	if exit := f.stage.exit(); exit.next != nil {
		f.stream(exit)
	} else {
		f.respond(exit)
	}
	if f.lane != nil {
		f.run.lanes.leave(f.lane)
	}
}

// advance visits the nodes and whatever they make ready: one here, and the others
// on goroutines of their own.
func (f *frame) advance(ready []*node) {
	for len(ready) > 0 {
		for i := 1; i < len(ready); i++ {
			branch := ready[i : i+1]
			f.branches.Go(func() { f.advance(branch) })
		}
		ready = f.call(ready[0])
	}
}

// call runs a step that answers once, and returns the steps that are then ready.
func (f *frame) call(n *node) []*node {
	inputs, state := f.inputsOf(n), &f.nodes[n.index]
	sequence := state.sequence.Load()
	var response infer.Response
	places := f.placesAt(n)
	if len(f.run.demand.outputs[n.id]) > 0 && f.admit(n, places) {
		request := f.run.stepRequest(n, sequence)
		request.Inputs = inputs
		var err error
		if response, err = f.run.invoker.Infer(request); err == nil {
			sequence, err = sequenceAfter(sequence, &request.Sequence, response.Parameters)
		}
		if err != nil {
			f.run.fail(n, err)
		}
		places.release()
	}
	state.turn.pass()
	tensor.ReleaseAll(inputs)
	defer response.Release()
	return f.distribute(n.outputs, response.Outputs, sequence)
}

// placesAt returns the limit on a step's calls. There is none for the rest of a sequence,
// since the places may be taken by others that wait for it to end and free its slot.
func (f *frame) placesAt(n *node) limiter {
	sequence := cmp.Or(f.nodes[n.index].sequence.Load(), &f.run.request.Sequence)
	if f.run.graph.keeps(*sequence) && !sequence.Start {
		return nil
	}
	return n.inflight
}

// admit waits until a step may be called. If it reports true, the caller has one of
// the places.
func (f *frame) admit(n *node, places limiter) bool {
	ctx := f.run.ctx
	f.nodes[n.index].turn.wait(ctx)
	hasPlace := places.acquire(ctx)
	if f.run.reaches(n) {
		if n.stateful {
			f.run.reachedState.Store(true)
		}
		return true
	}
	if hasPlace {
		places.release()
	}
	return false
}

// inputsOf hands over the inputs of a node that are present.
func (f *frame) inputsOf(n *node) []tensor.Tensor {
	slots := f.slots[n.firstSlot : n.firstSlot+n.inputs]
	return slices.Clip(slices.DeleteFunc(slots, func(t tensor.Tensor) bool { return t.Name == "" }))
}

// distribute settles the inputs that the sources feed, with those of the tensors that
// they name, and returns the steps that this makes ready. The tensors stay the caller's.
func (f *frame) distribute(sources []source, tensors []tensor.Tensor, sequence *infer.Sequence) (ready []*node) {
	for _, source := range sources {
		value := tensor.Find(tensors, source.name)
		for _, e := range source.edges {
			state := &f.nodes[e.to.index]
			if value != nil && f.run.demand.includes(e) {
				var err error
				if f.slots[e.slot], err = e.carry(*value); err == nil && value.OnDevice() && !f.run.demand.takesOnDevice(e) {
					err = gpu.MoveToHost(&f.slots[e.slot])
				}
				if err != nil {
					f.run.fail(e.to, err)
				}
			}
			if sequence != nil {
				state.sequence.CompareAndSwap(nil, sequence)
			}
			if int(state.arrived.Add(1)) == e.to.inputs && e.to != f.stage.exit() {
				ready = append(ready, e.to)
			}
		}
	}
	return ready
}

// carry returns a new reference to t, named and shaped for the edge's far end.
func (e *edge) carry(t tensor.Tensor) (tensor.Tensor, error) {
	switch rank := len(t.Shape); {
	case e.entersBatch && rank == e.rank-1:
		t.Shape = append(tensor.Shape{1}, t.Shape...)
	case e.leavesBatch && rank == e.rank+1:
		if t.Shape[0] != 1 {
			return tensor.Tensor{}, infer.Invalidf("%s has no batch dimension, and got a batch of %d; send one row a request, or give it a first dimension of -1",
				infer.Quote(e.name), t.Shape[0])
		}
		t.Shape = t.Shape[1:]
	}
	if e.borrowed && !t.OnDevice() {
		t.Shape, t.Data, t.Block = slices.Clone(t.Shape), slices.Clone(t.Data), nil
	}
	t.Name = e.name
	t.Retain()
	return t, nil
}

// respond gives the frame's outputs to the caller.
func (f *frame) respond(exit *node) {
	r := f.run
	defer f.order.pass()
	sequence := cmp.Or(f.nodes[exit.index].sequence.Load(), &r.request.Sequence)
	response := infer.Response{Outputs: f.inputsOf(exit), Parameters: parametersOf(sequence)}
	if f.isLast {
		r.answer = response
		return
	}
	f.order.wait(r.ctx)
	if r.sending.acquire(r.ctx) {
		defer r.sending.release()
	}
	if r.reaches(exit) {
		r.request.Sink.Send(response)
	} else {
		response.Release()
	}
}
