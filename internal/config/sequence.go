package config

func (c *completion) completeSequences() error { return nil }
