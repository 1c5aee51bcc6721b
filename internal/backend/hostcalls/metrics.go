// Package hostcalls is what a model's own code may ask of the server from its worker,
// whatever language it is written in.
package hostcalls

import (
	"context"
	"log/slog"

	"neso/internal/observe"
	"neso/internal/worker"
)

// The calls for custom metrics.
const (
	DefineFamily = "metric_family"        // Family
	DefineMetric = "metric"               // Metric; returns its number
	UpdateMetric = "metric_update"        // Update
	ReadMetric   = "metric_value"         // Update, of which only Metric counts; returns the value
	DeleteMetric = "metric_delete"        // its number
	DeleteFamily = "metric_family_delete" // its name
)

// A Family is the metrics of one name.
type Family struct {
	Name, Description string
	Kind              observe.Kind
}

// A Metric is one series of a family.
type Metric struct {
	Family  string
	Labels  map[string]string
	Buckets []float64
}

// An Update is as for observe.Scope.Update.
type Update struct {
	Metric    int
	Operation string
	Value     float64
}

// Metrics serves those calls from a model's scope.
func Metrics(scope *observe.Scope, log *slog.Logger) worker.Methods {
	return worker.Methods{
		DefineFamily: worker.Handle(func(_ context.Context, f Family) (any, error) {
			return nil, scope.Family(f.Name, f.Description, f.Kind)
		}),
		DefineMetric: worker.Handle(func(_ context.Context, m Metric) (any, error) {
			return scope.Metric(m.Family, m.Labels, m.Buckets)
		}),
		UpdateMetric: worker.Handle(func(_ context.Context, u Update) (any, error) {
			err := scope.Update(u.Metric, u.Operation, u.Value)
			if err != nil { // the worker does not wait to hear
				log.Warn("a metric was not updated", "error", err)
			}
			return nil, err
		}),
		ReadMetric:   worker.Handle(func(_ context.Context, u Update) (any, error) { return scope.Value(u.Metric) }),
		DeleteMetric: worker.Handle(func(_ context.Context, metric int) (any, error) { scope.DeleteMetric(metric); return nil, nil }),
		DeleteFamily: worker.Handle(func(_ context.Context, name string) (any, error) { scope.DeleteFamily(name); return nil, nil }),
	}
}
