#pragma once

#include "go.h"

// The server records traces. A backend's only carries a request's over to the calls that it makes.
struct TRITONSERVER_InferenceTrace {
  uint64_t request;  // the handle of the traced one
  std::string context;
};
