package config

import (
	"cmp"
	"fmt"
	"slices"

	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/pb"
)

const maxInstances = 1024

// A GPUWish is what a configuration asks of cards. A backend reads it as it opens a
// model, to choose the runtime's build.
type GPUWish uint8

// The wishes, from the weakest.
const (
	// NoGPU is for groups that are all KIND_CPU.
	NoGPU GPUWish = iota
	// GPUIfReady is for KIND_AUTO and KIND_MODEL. It takes a card only if that needs no
	// download, so that a repository which served on the CPU goes on serving.
	GPUIfReady
	// GPURequired is for KIND_GPU.
	GPURequired
)

// GPUWishOf takes a configuration as written, and does not look for cards.
func GPUWishOf(cfg *pb.ModelConfig) GPUWish {
	if len(cfg.GetInstanceGroup()) == 0 {
		return GPUIfReady
	}
	wish := NoGPU
	for _, group := range cfg.GetInstanceGroup() {
		if group.GetKind() == pb.ModelInstanceGroup_KIND_GPU {
			return GPURequired
		}
		if group.GetKind() != pb.ModelInstanceGroup_KIND_CPU {
			wish = GPUIfReady
		}
	}
	return wish
}

// GPUsOf returns the cards that a configuration as written would use, if its backend
// can: those that its groups list, in their order, or all for a group that lists none.
func GPUsOf(cfg *pb.ModelConfig) []*gpu.Device {
	if GPUWishOf(cfg) == NoGPU {
		return nil
	}
	all, _ := gpu.Devices() // Resolve has refused a model that needs one that is missing
	groups := cfg.GetInstanceGroup()
	if len(groups) == 0 {
		return all
	}
	var used []*gpu.Device
	for _, group := range groups {
		if group.GetKind() == pb.ModelInstanceGroup_KIND_CPU {
			continue
		}
		cards, _ := cardsOf(group, all)
		for _, card := range cards {
			if !slices.Contains(used, card) {
				used = append(used, card)
			}
		}
	}
	return used
}

// cardsOf returns the cards that a group lists, or all. If one is not among all, it
// returns only that ordinal.
func cardsOf(group *pb.ModelInstanceGroup, all []*gpu.Device) (cards []*gpu.Device, missing int32) {
	if len(group.GetGpus()) == 0 {
		return all, 0
	}
	for _, ordinal := range group.GetGpus() {
		i := slices.IndexFunc(all, func(d *gpu.Device) bool { return d.Ordinal == int(ordinal) })
		if i < 0 {
			return nil, ordinal
		}
		cards = append(cards, all[i])
	}
	return cards, 0
}

func ordinals(cards []*gpu.Device) []int32 {
	numbers := make([]int32, len(cards))
	for i, card := range cards {
		numbers[i] = int32(card.Ordinal)
	}
	return numbers
}

func (o Options) devices() ([]*gpu.Device, error) {
	if o.Devices == nil {
		return gpu.Devices()
	}
	return o.Devices()
}

func groupName(cfg *pb.ModelConfig, i int) string {
	return cmp.Or(cfg.GetInstanceGroup()[i].GetName(), fmt.Sprintf("%s_%d", cfg.GetName(), i))
}

// checkCards refuses KIND_GPU without its cards, before any runtime is installed for it.
func (d *Draft) checkCards(opts Options) error {
	for i, group := range d.cfg.GetInstanceGroup() {
		if group.GetKind() != pb.ModelInstanceGroup_KIND_GPU {
			continue
		}
		path, name := index("instance_group", i), infer.Quote(groupName(d.cfg, i))
		all, err := opts.devices()
		if err != nil {
			const problem = "instance group %s has kind KIND_GPU but no GPUs are available: %v"
			if len(group.GetGpus()) > 0 {
				return d.errorf(path+".kind", problem+"; to run on the CPU, write kind: KIND_CPU and remove gpus", name, err)
			}
			return d.fixf(path+".kind", "kind: KIND_CPU", problem, name, err)
		}
		if cards, missing := cardsOf(group, all); cards == nil {
			return d.errorf(path+".gpus", "instance group %s specifies invalid or unsupported gpu id %d; choose from %v, which are numbered after CUDA_VISIBLE_DEVICES",
				name, missing, ordinals(all))
		}
	}
	return nil
}

func (c *completion) completeInstanceGroups(opts Options) error {
	if err := c.draft.checkCards(opts); err != nil { // the model's own code may have set the groups
		return err
	}
	if len(c.cfg.GetInstanceGroup()) == 0 {
		c.cfg.InstanceGroup = []*pb.ModelInstanceGroup{{Name: c.cfg.GetName()}}
	}
	total, copies, anyActive := 0, map[string]bool{}, false
	for i, group := range c.cfg.GetInstanceGroup() {
		path := index("instance_group", i)
		group.Name = groupName(c.cfg, i)
		if err := c.placeGroup(path, group, opts); err != nil {
			return err
		}
		switch count := group.GetCount(); {
		case count < 0:
			return c.fixf(path+".count", "count: 1", "instance group %s has a count of %d", infer.Quote(group.GetName()), count)
		case count == 0 && group.GetKind() == pb.ModelInstanceGroup_KIND_CPU:
			group.Count = c.defaultCPUInstances()
		case count == 0:
			group.Count = 1
		}
		if total += int(group.GetCount()) * len(Seats(group, c.desc)); total > maxInstances {
			return c.errorf(path+".count", "the model has %d instances, above the limit of %d; lower count", total, maxInstances)
		}
		for _, seat := range Seats(group, c.desc) {
			copies[fmt.Sprint(seat)] = true
		}
		anyActive = anyActive || !group.GetPassive()
	}
	if c.desc.SelfBatching && c.cfg.GetBackend() == llamaCPP.backend && total > len(copies) {
		c.warnf("instance_group", "%d instances do no more than one, as all feed the same running batch; remove instance_group, and size that batch with the parameter max_sequences", total)
	}
	if !anyActive {
		return c.fixf("instance_group[0].passive", "passive: false", "every instance group is passive, so no request would be answered")
	}
	return nil
}

func (c *completion) defaultCPUInstances() int32 {
	return int32(min(max(c.desc.DefaultInstances, 1), maxInstances))
}

// placeGroup settles a group's kind and cards.
func (c *completion) placeGroup(path string, group *pb.ModelInstanceGroup, opts Options) error {
	name, kind := infer.Quote(group.GetName()), group.GetKind()
	if kind == pb.ModelInstanceGroup_KIND_CPU || kind == pb.ModelInstanceGroup_KIND_MODEL {
		if len(group.GetGpus()) > 0 {
			return c.errorf(path+".gpus", "instance group %s has kind %v, but lists gpus; remove them", name, kind)
		}
		return nil
	}
	var cards []*gpu.Device
	if c.desc.GPU {
		all, _ := opts.devices() // with none, KIND_AUTO means the CPU
		cards, _ = cardsOf(group, all)
	}
	whyNot := cmp.Or(c.desc.WhyNoGPU, fmt.Sprintf("backend %s runs this model only on the CPU", infer.Quote(c.cfg.GetBackend())))
	switch {
	case len(cards) > 0:
		group.Kind, group.Gpus = pb.ModelInstanceGroup_KIND_GPU, ordinals(cards)
		return nil
	case kind == pb.ModelInstanceGroup_KIND_GPU && c.desc.CPUStandsIn:
		c.warnf(path+".kind", "instance group %s has kind KIND_GPU and runs on the CPU: %s; write KIND_CPU or KIND_AUTO", name, whyNot)
		if group.GetCount() > 0 {
			// A count that fills a card would leave most processors idle.
			group.Count = max(group.GetCount(), c.defaultCPUInstances())
		}
	case kind == pb.ModelInstanceGroup_KIND_GPU:
		return c.fixf(path+".kind", "kind: KIND_CPU", "instance group %s has kind KIND_GPU, but %s", name, whyNot)
	case len(group.GetGpus()) > 0 && c.desc.GPU:
		c.warnf(path+".gpus", "instance group %s runs on the CPU, as not all of gpus %v are there", name, group.GetGpus())
	case len(group.GetGpus()) > 0:
		c.warnf(path+".gpus", "instance_group.gpus has no effect: %s", whyNot)
	}
	group.Kind, group.Gpus = pb.ModelInstanceGroup_KIND_CPU, nil
	return nil
}

// Seats lists the places where a complete group has count instances each, by the
// ordinals of their cards. The CPU and KIND_MODEL are one seat with none.
func Seats(group *pb.ModelInstanceGroup, desc Description) [][]int32 {
	if len(group.GetGpus()) == 0 || desc.SpansGPUs {
		return [][]int32{group.GetGpus()}
	}
	return slices.Collect(slices.Chunk(group.GetGpus(), 1))
}
