package worker

import (
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"

	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/native/cuda"
	"neso/internal/tensor"
)

// minDeviceSegment is the least that a card shares.
const minDeviceSegment = 2 << 20

var warnedOfDetour sync.Once

// putOnDevice copies a tensor into a segment on its own card. It returns 0 if the tensor
// is to go by way of the host: it is small, or the card cannot share that much.
func (o *outbox) putOnDevice(t *tensor.Tensor) uint64 {
	card, err := gpu.Of(t)
	if err != nil || len(t.Data) <= maxInlineSize {
		return 0
	}
	id, err := o.fill(card, max(len(t.Data), minDeviceSegment), func(memory []byte) error {
		return card.Copy(cuda.Copy{To: memory, From: t.Data, ToDevice: true, FromDevice: true})
	})
	if err != nil && !errors.Is(err, os.ErrClosed) {
		warnedOfDetour.Do(func() { slog.Warn("a tensor on a GPU went to a worker by way of the host", "error", err) })
	}
	return id
}

func (s *segment) createOn(card *gpu.Device, size int) (file *os.File, announcement []byte, err error) {
	if s.shared, file, err = card.Share(size); err != nil {
		return nil, nil, err
	}
	s.memory = s.shared.Memory[:size]
	return file, appendNumbers(nil, frameDeviceSegment, s.id, uint64(len(s.shared.Memory)), le.Uint64(card.UUID[:8]), le.Uint64(card.UUID[8:])), nil
}

// addOnDevice maps a segment on a card, and closes its file. The driver checks the size.
func (in *inbox) addOnDevice(id uint64, c *cursor, file *os.File) error {
	if file == nil {
		return errMalformed
	}
	defer file.Close()
	size, uuid := c.uint64(), c.bytes(uint64(len(cuda.UUID{})))
	if c.short {
		return errMalformed
	}
	card, err := gpu.ByUUID(cuda.UUID(uuid))
	if err != nil {
		return err
	}
	shared, err := card.Import(file, int(size))
	if err != nil {
		return err
	}
	in.insert(&segment{id: id, memory: shared.Memory, shared: shared})
	return nil
}

// deviceOutputs names those that r can take on a card.
func deviceOutputs(r *infer.Request) (names []string) {
	for i := range r.Outputs {
		if r.Outputs[i].OnDevice {
			names = append(names, r.Outputs[i].Name)
		}
	}
	return names
}

// settleOutput checks what a worker returned, and brings it to the host unless it may stay.
func (a *asked) settleOutput(t *tensor.Tensor) error {
	if err := t.Check(); err != nil || !t.OnDevice() || slices.Contains(a.deviceOutputs, t.Name) {
		return err
	}
	return gpu.MoveToHost(t)
}
