package backend

import (
	"fmt"

	"neso/internal/config"
	"neso/internal/gpu"
	"neso/internal/pb"
)

// InstanceSpecs lists the instances of a complete configuration, in the order in which
// they are made. As in Triton, those that differ only in their card share a name.
func InstanceSpecs(cfg *pb.ModelConfig, description config.Description) []InstanceSpec {
	var all []InstanceSpec
	for _, group := range cfg.GetInstanceGroup() {
		for i := range group.GetCount() {
			for _, seat := range config.Seats(group, description) {
				spec := InstanceSpec{Name: fmt.Sprintf("%s_%d", group.GetName(), i), Config: cfg, Group: group}
				if len(seat) > 0 {
					spec.Device, _ = gpu.ByOrdinal(int(seat[0])) // completing the configuration found it
				}
				all = append(all, spec)
			}
		}
	}
	return all
}
