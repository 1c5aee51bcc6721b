package cli

import "neso/internal/shm"

// allowClientSHM gives both protocols the same regions, or none.
func (s *settings) allowClientSHM(value string) error {
	on, err := parseBool(value)
	var regions *shm.Registry
	if on {
		regions = new(shm.Registry)
	}
	s.HTTP.SharedMemory, s.GRPC.SharedMemory = regions, regions
	return err
}
