package config

import "cmp"

// Locate returns FILE:LINE for a path such as "input[0].dims", or for the nearest field
// around it that is written. With none, it returns the file alone.
func (d *Draft) Locate(path string) string { return d.locate(path) }

// WritesZeroInVain reports whether Triton would take the draft's max_batch_size: 0 for a
// missing one, which it fills in if the model can batch.
func (d *Draft) WritesZeroInVain() bool {
	return d.has("max_batch_size") && d.cfg.GetMaxBatchSize() == 0 && !d.declaresTensors()
}

// CheckUnopened makes those of Complete's checks that need nothing from the model's file.
// They need a draft that leaves neither its tensors nor its batch size to be filled in.
func (d *Draft) CheckUnopened(opts Options) error {
	if !d.declaresTensors() || d.cfg.GetMaxBatchSize() == 0 {
		return nil
	}
	c, err := d.settleTensors(Description{}, opts)
	if err != nil {
		return err
	}
	return cmp.Or(c.completeBatcher(), c.completeSequences())
}
