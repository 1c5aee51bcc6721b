package library

import (
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
)

// A liveConfig is a model's configuration as its library sees it: first as written, then as
// the library completed it, and from the first instance on as the server settled it.
type liveConfig struct {
	mu      sync.Mutex
	current *pb.ModelConfig
	amended string
}

func newLiveConfig(written *pb.ModelConfig) *liveConfig {
	return &liveConfig{current: withDefaults(written)}
}

func withDefaults(cfg *pb.ModelConfig) *pb.ModelConfig {
	return config.Provisional(cfg, config.Description{GPU: true})
}

func (c *liveConfig) text() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return string(config.AppendJSON(nil, c.current))
}

// amend takes the parts of a configuration that a library may complete. The server checks them.
func (c *liveConfig) amend(text string) error {
	own := &pb.ModelConfig{}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(text), own); err != nil {
		return infer.Invalidf("the configuration that the backend completed is malformed: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	cfg := proto.CloneOf(c.current)
	cfg.MaxBatchSize, cfg.Input, cfg.Output = own.GetMaxBatchSize(), own.GetInput(), own.GetOutput()
	cfg.ModelTransactionPolicy = own.GetModelTransactionPolicy()
	if cfg.GetSchedulingChoice() == nil {
		cfg.SchedulingChoice = own.GetSchedulingChoice()
	}
	c.current, c.amended = withDefaults(cfg), strings.Clone(text)
	return nil
}

// amendment is what amend last took, or empty.
func (c *liveConfig) amendment() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.amended
}

func (c *liveConfig) settle(complete *pb.ModelConfig) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = complete
}
