package kserve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/perf"
)

// maxMembers bounds the walk through an ensemble, whatever a server says.
const maxMembers = 1000

// A Model is what a server says of one of its models.
type Model struct {
	Name     string
	Version  string // empty for the server's choice
	Metadata *pb.ModelMetadataResponse
	Config   *pb.ModelConfig // nil if the server gives none
	// Members are an ensemble's models, each once and without Metadata.
	Members []*Model

	noConfig *ServerError // why Config is nil
}

// Model fetches a model's metadata and config, and the configs of an ensemble's members.
func (c *Client) Model(ctx context.Context, name, version string) (*Model, error) {
	if name == "" {
		return nil, errors.New("no model is named; give one with -m")
	}
	metadata, err := c.transport.metadata(ctx, name, version)
	if refusal, ok := errors.AsType[*ServerError](err); ok {
		return nil, c.explainNoModel(ctx, name, refusal)
	} else if err != nil {
		return nil, err
	}
	metadata.Name = name
	m := &Model{Name: name, Version: version, Metadata: metadata}
	room := maxMembers
	return m, c.fetchConfig(ctx, m, &room)
}

func (c *Client) explainNoModel(ctx context.Context, name string, refusal *ServerError) error {
	if refusal.kind == denied {
		return fmt.Errorf("%s wants credentials: %w; send them with -H", c.options.Address, refusal)
	}
	_, err := c.transport.server(ctx)
	if root, ok := errors.AsType[*ServerError](err); ok && root.kind == absent {
		return fmt.Errorf("%s does not seem to be a KServe v2 server: %w; check the port", c.options.Address, refusal)
	}
	return fmt.Errorf("model %s is not available at %s: %w; check -m and -x, and that it is loaded", infer.Quote(name), c.options.Address, refusal)
}

func (c *Client) fetchConfig(ctx context.Context, m *Model, room *int) error {
	if *room--; *room < 0 {
		return malformed(fmt.Errorf("the ensemble contains itself, or more than %d models", maxMembers))
	}
	config, err := c.transport.config(ctx, m.Name, m.Version)
	if refusal, ok := errors.AsType[*ServerError](err); ok {
		m.noConfig = refusal
		return nil
	} else if err != nil {
		return err
	}
	m.Config = config
	for _, step := range config.GetEnsembleScheduling().GetStep() {
		member := &Model{Name: step.GetModelName()}
		if step.GetModelVersion() > 0 {
			member.Version = strconv.FormatInt(step.GetModelVersion(), 10)
		}
		if slices.ContainsFunc(m.Members, func(other *Model) bool { return other.Name == member.Name && other.Version == member.Version }) {
			continue
		}
		if err := c.fetchConfig(ctx, member, room); err != nil {
			return err
		}
		m.Members = append(m.Members, member)
	}
	return nil
}

// any reports whether the model's config, or that of a member at any depth, passes a test.
func (m *Model) any(test func(*pb.ModelConfig) bool) bool {
	return test(m.Config) || slices.ContainsFunc(m.Members, func(member *Model) bool { return member.any(test) })
}

// Decoupled reports whether a request may have any number of responses, and so needs a stream.
func (m *Model) Decoupled() bool {
	return m.any(func(config *pb.ModelConfig) bool { return config.GetModelTransactionPolicy().GetDecoupled() })
}

// Stateful reports whether requests must belong to sequences.
func (m *Model) Stateful() bool {
	return m.any(func(config *pb.ModelConfig) bool { return config.GetSequenceBatching() != nil })
}

// ServerStatistics returns the totals of a model and of its members, or nil if the server keeps none.
func (c *Client) ServerStatistics(ctx context.Context, m *Model) (*perf.ServerStatistics, error) {
	versions, err := c.Statistics(ctx, m.Name, m.Version)
	if err != nil || len(versions) == 0 {
		return nil, err
	}
	// A request that names no version goes to the highest.
	latest := slices.MaxFunc(versions, func(a, b *pb.ModelStatistics) int {
		return cmp.Or(cmp.Compare(len(a.GetVersion()), len(b.GetVersion())), cmp.Compare(a.GetVersion(), b.GetVersion()))
	})
	times := latest.GetInferenceStats()
	totals := &perf.ServerStatistics{
		Model:         m.Name,
		Version:       latest.GetVersion(),
		Requests:      times.GetSuccess().GetCount(),
		Rows:          latest.GetInferenceCount(),
		Executions:    latest.GetExecutionCount(),
		CacheHits:     times.GetCacheHit().GetCount(),
		Total:         time.Duration(times.GetSuccess().GetNs()),
		Queue:         time.Duration(times.GetQueue().GetNs()),
		ComputeInput:  time.Duration(times.GetComputeInput().GetNs()),
		ComputeInfer:  time.Duration(times.GetComputeInfer().GetNs()),
		ComputeOutput: time.Duration(times.GetComputeOutput().GetNs()),
	}
	for _, member := range m.Members {
		part, err := c.ServerStatistics(ctx, member)
		if err != nil {
			return nil, err
		}
		if part != nil {
			totals.Members = append(totals.Members, *part)
		}
	}
	return totals, nil
}
