package shm

import (
	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/native/cuda"
	"neso/internal/tensor"
)

// RegisterCUDA maps the first size bytes of the allocation for which another process
// got handle from cudaIpcGetMemHandle.
func (g *Registry) RegisterCUDA(name string, handle []byte, device int64, size uint64) error {
	return g.register(Info{Name: name, Kind: CUDA, Device: int(device), Size: size}, func(r *region) (err error) {
		if len(handle) != cuda.IPCHandleSize {
			return infer.Invalidf("expected the %d bytes of a cudaIpcMemHandle_t for raw_handle, got %d", cuda.IPCHandleSize, len(handle))
		}
		if r.card, err = gpu.ByOrdinal(r.Device); err != nil {
			return infer.Invalidf("device_id %d: %w", device, err)
		}
		whole, err := r.card.OpenIPC([cuda.IPCHandleSize]byte(handle))
		if err != nil {
			return infer.Invalidf("%w; raw_handle must be that of a live allocation on this card and machine", err)
		}
		r.unmap = func() { _ = r.card.CloseIPC(whole) } // it fails only with the context, as the next use reports
		if size > uint64(len(whole)) {
			return infer.Invalidf("byte_size %d passes the end of the allocation, which has %d bytes", size, len(whole))
		}
		r.memory = whole[:size]
		return nil
	})
}

// readOnCard gives t a copy on r's card, from where the engine fetches it if the model
// needs it on the host.
func (r *region) readOnCard(t *tensor.Tensor, from []byte) (err error) {
	if t.Data, t.Block, err = gpu.Alloc(r.card, len(from)); err != nil {
		return err
	}
	return r.card.Copy(cuda.Copy{To: t.Data, From: from, ToDevice: true, FromDevice: true})
}

// read copies a part of r's memory to the host.
func (r *region) read(to, from []byte) error {
	if r.card == nil {
		return r.copyMapped(to, from)
	}
	return r.card.Copy(cuda.Copy{To: to, From: from, FromDevice: true})
}

// write copies t to a part of r's memory. Only for a CUDA region may t be on a card.
func (r *region) write(to []byte, t *tensor.Tensor) error {
	if r.card == nil {
		return r.copyMapped(to, t.Data)
	}
	return r.card.Copy(cuda.Copy{To: to, From: t.Data, ToDevice: true, FromDevice: t.OnDevice()})
}
