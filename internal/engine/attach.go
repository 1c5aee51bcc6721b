package engine

// Attach serves a folder from outside the repositories under name. See [lifecycle.Manager.Attach].
func (e *Engine) Attach(name, dir, prefer string) error { return e.models.Attach(name, dir, prefer) }

// Detach undoes Attach, and returns once the memory is free.
func (e *Engine) Detach(name string) error { return e.models.Detach(name) }

// Attached returns the folder that serves under name.
func (e *Engine) Attached(name string) (string, error) { return e.models.Attached(name) }

// Attachments is Attached for every name.
func (e *Engine) Attachments() map[string]string { return e.models.Attachments() }

// Outermost lists the models on offer that could stand for the whole server.
func (e *Engine) Outermost() []string { return e.models.Outermost() }
