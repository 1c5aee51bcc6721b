package gpu

import (
	"neso/internal/native/cuda"
	"neso/internal/tensor"
)

// PlaceOf is where the tensors on d are.
func PlaceOf(d *Device) tensor.Place { return tensor.Place{Memory: tensor.Device, Device: d.Ordinal} }

// Of returns the card that a tensor is on, which must be OnDevice.
func Of(t *tensor.Tensor) (*Device, error) { return ByOrdinal(t.Place().Device) }

// Aligned reports whether a tensor on a card starts where kernels expect one to.
func Aligned(t *tensor.Tensor) bool { return cuda.PointerTo(t.Data)%minBlock == 0 }

// CopyTo returns a copy of t on d, or on the heap if d is nil, for the caller to release.
// At least one of the two places is a card.
func CopyTo(d *Device, t *tensor.Tensor) (tensor.Tensor, error) {
	moved := *t
	var err error
	if d != nil {
		moved.Data, moved.Block, err = Join(d, t)
		return moved, err
	}
	moved.Data, moved.Block = tensor.AsBytes(make([]uint64, (len(t.Data)+7)/8))[:len(t.Data):len(t.Data)], nil
	return moved, Read(moved.Data, t)
}

// Read copies the bytes of a tensor on a card to the host.
func Read(to []byte, t *tensor.Tensor) error {
	d, err := Of(t)
	if err != nil {
		return err
	}
	return d.Copy(cuda.Copy{To: to, From: t.Data, FromDevice: true})
}

// MoveToHost replaces a tensor that is on a card by a copy on the heap, and releases the
// original. It leaves any other alone, and with an error this one too.
func MoveToHost(t *tensor.Tensor) error {
	if !t.OnDevice() {
		return nil
	}
	moved, err := CopyTo(nil, t)
	if err == nil {
		t.Release()
		*t = moved
	}
	return err
}

// Join lays the bytes of tensors end to end on d, from wherever each is, and returns
// them as a tensor's Data and Block.
func Join(d *Device, parts ...*tensor.Tensor) ([]byte, *tensor.Block, error) {
	size := 0
	for _, part := range parts {
		size += len(part.Data)
	}
	data, block, err := Alloc(d, size)
	if err != nil {
		return nil, nil, err
	}
	copies, rest := make([]cuda.Copy, len(parts)), data
	for i, part := range parts {
		copies[i] = cuda.Copy{To: rest, From: part.Data, ToDevice: true, FromDevice: part.OnDevice()}
		rest = rest[len(part.Data):]
	}
	if err := d.Copy(copies...); err != nil {
		(&tensor.Tensor{Block: block}).Release()
		return nil, nil, err
	}
	return data, block, nil
}
