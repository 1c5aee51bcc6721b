package variant

import "context"

// A Maker makes the variants of one model, one at a time.
type Maker struct {
	original Original
	dir      string
	opts     Options
}

// NewMaker returns a Maker that writes each variant to dir/FORMAT/MODEL, replacing what is there.
func NewMaker(original Original, dir string, opts Options) *Maker {
	return &Maker{original: original, dir: dir, opts: opts}
}

// Formats lists those that apply to the model's backend and device. It is empty for a model
// that has no other format, such as an ensemble or a Python model.
func (m *Maker) Formats() []Format { return nil }

// Make makes a variant and checks it. Whatever goes wrong is in the result, so a caller
// that was interrupted should look at ctx before it stores one.
func (m *Maker) Make(ctx context.Context, format Format) Variant {
	return Variant{Format: format, Status: Skipped}
}
