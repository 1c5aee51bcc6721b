package snapshot

// An Event is something that a user of the store counts.
type Event string

// How a load went, and how a build did. A build's are the values of a metric's label.
const (
	Hit     Event = "hit"
	Missed  Event = "missed"
	Damaged Event = "damaged"

	Built       Event = "built"
	Present     Event = "present" // another got there first
	Unsupported Event = "unsupported"
	NoRoom      Event = "no_room"
	Failed      Event = "failed"
)

// Count passes an event to whoever keeps the store's metrics.
func (s *Store) Count(e Event) {
	if s.opts.Count != nil {
		s.opts.Count(e)
	}
}

// FirstMention reports whether a topic is new to this store, so that a warning
// outlasts the model that gave it.
func (s *Store) FirstMention(topic string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mentioned == nil || len(s.mentioned) >= mostKeys {
		s.mentioned = map[string]bool{}
	}
	first := !s.mentioned[topic]
	s.mentioned[topic] = true
	return first
}
