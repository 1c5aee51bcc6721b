package library

import "runtime"

// A thread runs functions in order on one thread of the system, which nothing else uses.
// Libraries keep state there, such as the current card. Closing the channel ends it.
type thread chan func()

func newThread() thread {
	// The server sends an instance's next batch while the last may still be returning.
	t := make(thread, 2)
	go func() {
		runtime.LockOSThread() // for good, so that the state ends with the goroutine
		for run := range t {
			run()
		}
	}()
	return t
}

// do waits for step.
func (t thread) do(step func() error) error {
	result := make(chan error)
	t <- func() { result <- step() }
	return <-result
}
