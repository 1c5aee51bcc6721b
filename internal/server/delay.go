package server

import "time"

// A shedder's BeginDrain ends some work, so it has a gentler way to send clients elsewhere.
type shedder interface{ Shed() }

// An idleCloser can send a client elsewhere only in a response, which an idle one does not get.
type idleCloser interface{ CloseIdle() }

// delayDrain goes on serving for DrainDelay, while it is unready and sends clients elsewhere.
//
// A sleep before the signal is not enough. It lets a load balancer stop making connections,
// but those that are kept alive stay here, and would be refused at their next request.
func (s *server) delayDrain() {
	if s.DrainDelay == 0 {
		return
	}
	s.Log.Info("sending clients away", "delay", s.DrainDelay.String())
	s.engine.BeginDrain()
	for _, service := range s.services {
		if gentle, ok := service.(shedder); ok {
			gentle.Shed()
		} else {
			service.BeginDrain()
		}
	}
	closeAll(s.sharedPorts)
	time.Sleep(s.DrainDelay)
	for _, service := range s.services {
		if closer, ok := service.(idleCloser); ok {
			closer.CloseIdle()
		}
	}
}
