package trace

import (
	"strings"
	"time"

	oteltrace "go.opentelemetry.io/otel/trace"
)

const (
	// maxActivities bounds what a model may add to one request's record.
	maxActivities = 4096
	// maxActivitySpans leaves room in the exporter's queue for the request's own spans, which end later.
	maxActivitySpans = 256
)

func (s *step) Note(activity string, at time.Time) {
	if len(s.activities) < maxActivities {
		// From the step's start, so that a change to the wall clock cannot part them.
		s.activities = append(s.activities, stamp{keep(activity), s.received.Add(at.Sub(s.received))})
	}
}

// addActivities follows Triton: NAME_START opens a span within the innermost open one, any
// NAME_END closes that, and each activity is an event of it. Those left open end with the step.
func (e *exporter) addActivities(s *step) {
	open := []oteltrace.Span{s.span}
	spans, spanless := 0, 0 // spanless counts the open ones that came too late for a span
	for _, a := range s.activities {
		at, inner := oteltrace.WithTimestamp(a.at), open[len(open)-1]
		if name, starts := strings.CutSuffix(a.name, "_START"); starts && name != "" {
			if spans++; spans > maxActivitySpans {
				spanless++
			} else {
				_, inner = e.tracer.Start(below(inner), name, at)
				open = append(open, inner)
			}
		}
		inner.AddEvent(a.name, at)
		switch name, ends := strings.CutSuffix(a.name, "_END"); {
		case !ends || name == "":
		case spanless > 0:
			spanless--
		case len(open) > 1:
			inner.End(at)
			open = open[:len(open)-1]
		}
	}
	for _, span := range open[1:] {
		span.End(oteltrace.WithTimestamp(s.ended))
	}
}
