package perf

import (
	"context"
	"errors"
	"time"
)

// A statisticsLog holds the server's totals as they were at the edges of windows.
type statisticsLog struct {
	target   Target
	readings []reading
	absent   bool
	err      error
}

type reading struct {
	at     time.Duration
	totals *ServerStatistics
}

func (l *statisticsLog) read(ctx context.Context, at time.Duration) {
	if l.absent {
		return
	}
	bounded, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	switch totals, err := l.target.Statistics(bounded); {
	case err == nil && totals == nil:
		l.absent = true
	case err == nil:
		l.readings = append(l.readings, reading{at, totals})
	case ctx.Err() == nil:
		l.err = err
	}
}

// readLast is read for after ctx has ended, when the user is waiting.
func (l *statisticsLog) readLast(ctx context.Context, at time.Duration) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 250*time.Millisecond)
	defer cancel()
	l.read(ctx, at)
}

// since returns what the server did from an edge to the last reading, or nil if that is unknown.
func (l *statisticsLog) since(edge time.Duration) (*ServerSplit, error) {
	for i, from := range l.readings {
		if from.at >= edge && i < len(l.readings)-1 {
			split, err := subtract(l.readings[len(l.readings)-1].totals, from.totals)
			if err != nil {
				return nil, err
			}
			return &split, nil
		}
	}
	return nil, l.err
}

func subtract(after, before *ServerStatistics) (ServerSplit, error) {
	if after.Requests < before.Requests || after.Executions < before.Executions || after.Rows < before.Rows ||
		after.CacheHits < before.CacheHits || after.Total < before.Total {
		return ServerSplit{}, errors.New("its counts went down, as they do when a model is reloaded")
	}
	split := ServerSplit{
		Model: after.Model, Version: after.Version, Requests: after.Requests - before.Requests,
		Executions: after.Executions - before.Executions, CacheHits: after.CacheHits - before.CacheHits,
	}
	mean := func(sum time.Duration) float64 { return ratio(ms(sum), float64(split.Requests)) }
	split.MeanBatchSize = ratio(float64(after.Rows-before.Rows), float64(split.Executions))
	split.TotalMS = mean(after.Total - before.Total)
	split.QueueMS = mean(after.Queue - before.Queue)
	split.ComputeInputMS = mean(after.ComputeInput - before.ComputeInput)
	split.ComputeInferMS = mean(after.ComputeInfer - before.ComputeInfer)
	split.ComputeOutputMS = mean(after.ComputeOutput - before.ComputeOutput)

	for _, member := range after.Members {
		var earlier ServerStatistics // stays zero for a member that was loaded meanwhile
		for _, m := range before.Members {
			if m.Model == member.Model && m.Version == member.Version {
				earlier = m
			}
		}
		memberSplit, err := subtract(&member, &earlier)
		if err != nil {
			return ServerSplit{}, err
		}
		split.Members = append(split.Members, memberSplit)
	}
	return split, nil
}
