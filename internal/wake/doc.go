// Package wake is for waits that are short beside a thread's sleep. It makes timers of less
// than a millisecond fire on time, and says when polling is worth it.
package wake
