// Package wake makes timers of less than a millisecond fire on time.
package wake
