package config

import "neso/internal/infer"

func (d *Draft) resolveEnsemble() error {
	return infer.Errorf(infer.Unsupported, "%s: ensemble_scheduling is not supported", d.locate("ensemble_scheduling"))
}

func (c *completion) completeEnsemble() error { return nil }
