package llamacpp

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"neso/internal/config"
	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/native/llama"
	"neso/internal/pb"
)

// A split is how the parameters divide a model among a group's cards.
type split struct {
	// mode is "layer" or empty, "tensor", or "none" for a whole copy on each card.
	mode   string
	layers int
	shares []float32
}

// splitKeys are the parameters that only cards can honour.
var splitKeys = []string{"gpu_layers", "split_mode", "tensor_split"}

func setShares(s *settings, value string) error {
	s.split.shares = nil
	for word := range strings.SplitSeq(value, ",") {
		share, err := strconv.ParseFloat(strings.TrimSpace(word), 32)
		if err != nil || !(share > 0) || math.IsInf(share, 0) {
			return errors.New("expected a positive number for each card, such as 3,1")
		}
		s.split.shares = append(s.split.shares, float32(share))
	}
	return nil
}

func isOnCPU(group *pb.ModelInstanceGroup) bool {
	return group.GetKind() == pb.ModelInstanceGroup_KIND_CPU
}

// cardsFor returns none for a model that runs on the CPU. All groups feed the same copies,
// so one on the CPU keeps those of KIND_AUTO there too.
func (b *Backend) cardsFor(cfg *pb.ModelConfig) ([]*gpu.Device, error) {
	switch {
	case !slices.ContainsFunc(cfg.GetInstanceGroup(), isOnCPU):
		return b.opts.GPU.Cards(cfg), nil
	case config.GPUWishOf(cfg) == config.GPURequired:
		return nil, infer.Invalidf("a language model cannot have groups of both KIND_CPU and KIND_GPU; remove the first, and keep layers on the CPU with the parameter gpu_layers")
	default:
		return nil, nil
	}
}

// libraryFor returns the build that a model runs on, installing it if need be. A process
// must keep to one, as the two have libraries of the same names.
func (b *Backend) libraryFor(ctx context.Context, cfg *pb.ModelConfig) (string, error) {
	cards, err := b.cardsFor(cfg)
	switch {
	case err != nil:
		return "", err
	case len(cards) > 0:
		return b.opts.GPU.Library(ctx)
	default:
		return b.opts.Library(ctx)
	}
}

// place returns where each copy of a model goes. cardsOf returns the cards of a configuration.
func (s split) place(cfg *pb.ModelConfig, cardsOf func(*pb.ModelConfig) []*gpu.Device) (copies []*llama.Offload, err error) {
	groups := cfg.GetInstanceGroup()
	if len(groups) == 0 {
		groups = []*pb.ModelInstanceGroup{{}}
	}
	for _, group := range groups {
		var ordinals []int
		for _, card := range cardsOf(&pb.ModelConfig{InstanceGroup: []*pb.ModelInstanceGroup{group}}) {
			ordinals = append(ordinals, card.Ordinal)
		}
		span := len(ordinals)
		switch {
		case span == 0 || group.GetPassive():
			continue
		case s.mode == "none" && s.shares != nil:
			return nil, infer.Invalidf("parameter 'tensor_split' divides a model, which split_mode none does not; remove one of them")
		case s.mode == "none":
			span = 1
		case s.shares != nil && len(s.shares) != span:
			return nil, infer.Invalidf("parameter 'tensor_split' has %d shares, but the model is on GPUs %v; give one for each", len(s.shares), ordinals)
		}
		for cards := range slices.Chunk(ordinals, span) {
			if !slices.ContainsFunc(copies, func(c *llama.Offload) bool { return slices.Equal(c.Cards, cards) }) {
				copies = append(copies, &llama.Offload{Cards: cards, Layers: s.layers, ByTensor: s.mode == "tensor", Shares: s.shares})
			}
		}
	}
	return copies, nil
}

const (
	notInstalled = "the model runs on llama.cpp's build for the CPU; with a card, run 'neso runtime install --gpu llamacpp'"
	lacksCUDA    = "this build of llama.cpp has no CUDA, or cannot load it; use the one that 'neso runtime install --gpu llamacpp' makes here"
)

// placeCopies returns one nil for the CPU, with the reason.
func (b *Backend) placeCopies(cfg *pb.ModelConfig, s split, library *llama.Library) (copies []*llama.Offload, whyNoGPU string, err error) {
	onCPU := []*llama.Offload{nil}
	cards, err := b.cardsFor(cfg)
	switch {
	case len(cards) == 0:
		return onCPU, notInstalled, err
	case !library.HasCard(cards[0].Ordinal):
		return onCPU, lacksCUDA, nil
	}
	if copies, err = s.place(cfg, config.GPUsOf); len(copies) == 0 {
		return onCPU, "no active group has a card", err
	}
	return copies, "", nil
}
