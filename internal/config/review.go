package config

// Locate returns FILE:LINE for a path such as "input[0].dims", or for the nearest field
// around it that is written. With none, it returns the file alone.
func (d *Draft) Locate(path string) string { return d.locate(path) }

// WritesZeroInVain reports whether Triton would take the draft's max_batch_size: 0 for a
// missing one, which it fills in if the model can batch.
func (d *Draft) WritesZeroInVain() bool {
	return d.has("max_batch_size") && d.cfg.GetMaxBatchSize() == 0 && !d.declaresTensors()
}
