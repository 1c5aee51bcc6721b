package python

import (
	"context"

	"neso/internal/backend"
	"neso/internal/backend/batching"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
	"neso/internal/worker"
)

// A merged sends each batch to a worker as one request.
type merged struct {
	worker *worker.Worker
	merger *batching.Merger
	// lost is why the worker died over this batch. Its halves are then not tried, as
	// each could cost a restart.
	lost error

	// Reused from one run to the next.
	request  infer.Request
	batch    infer.Batch
	response chan infer.Response
}

func newMerged(w *worker.Worker, spec backend.Spec, cfg *pb.ModelConfig) *merged {
	m := &merged{worker: w, response: make(chan infer.Response, 1)}
	m.merger = batching.NewMerger(cfg, m.run)
	m.request = infer.Request{Model: spec.Name, Version: spec.Version, Sink: m}
	m.batch.Requests = []*infer.Request{&m.request}
	return m
}

func (m *merged) execute(b *infer.Batch) {
	m.lost = nil
	m.merger.Execute(b)
}

// Send implements infer.Sink.
func (m *merged) Send(response infer.Response) { m.response <- response }

// run is a batching.Run. The worker answers with the outputs in the order asked.
func (m *merged) run(ctx context.Context, inputs []tensor.Tensor, outputs []string) ([]tensor.Tensor, error) {
	if m.lost != nil {
		return nil, m.lost
	}
	r := &m.request
	r.Context, r.Inputs, r.Outputs = ctx, inputs, r.Outputs[:0]
	for _, name := range outputs {
		r.Outputs = append(r.Outputs, infer.RequestedOutput{Name: name, OnDevice: m.merger.KeepsOnDevice(name)})
	}
	m.worker.Execute(0, &m.batch)
	response := <-m.response
	r.Context, r.Inputs = nil, nil
	if worker.CauseOfDeath(response.Err) != nil {
		m.lost = response.Err
	}
	return response.Outputs, response.Err
}
