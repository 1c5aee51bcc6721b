package nvml_test

import (
	"testing"

	"neso/internal/gpu/gputest"
	"neso/internal/native/nvml"
)

func TestBindingMatchesHeader(t *testing.T) { gputest.CheckClaims(t, "nvml.h", nvml.Claims()) }
