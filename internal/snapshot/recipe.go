package snapshot

import "context"

// A Recipe lists everything that a snapshot's bytes depend on. Two models with
// equal recipes, wherever they lie and whatever they are called, share an entry.
type Recipe struct {
	// Files maps a name within the model to the path of a file whose content counts.
	Files map[string]string
	// Facts are the rest: the backend's layout version, its runtime, and the
	// settings that shape the result. The store adds the processor's features.
	Facts map[string]string
	// Prepare, if set, installs what a build needs and the snapshot does not. It is for
	// a build that no load came before, as the process that builds installs nothing.
	Prepare func(context.Context) error
}
