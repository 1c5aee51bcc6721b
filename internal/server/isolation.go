package server

import (
	"context"
	"errors"

	"neso/internal/cpu"
)

// isolate wraps the backends whose models may have to run in a worker.
func (s *server) isolate(*cpu.Budget) {}

// RunModelWorker serves one model for the process that started this one.
func RunModelWorker(context.Context) error { return errors.New("no backend runs in a worker") }
