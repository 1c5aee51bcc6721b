package snapshot

// A Recipe lists everything that a snapshot's bytes depend on. Two models with
// equal recipes, wherever they lie and whatever they are called, share an entry.
type Recipe struct {
	// Files maps a name within the model to the path of a file whose content counts.
	Files map[string]string
	// Facts are the rest: the backend's layout version, its runtime, and the
	// settings that shape the result. The store adds the processor's features.
	Facts map[string]string
}
