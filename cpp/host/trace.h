#pragma once

#include "go.h"

// The server records traces. A backend's names the request that its activities and calls are for.
struct TRITONSERVER_InferenceTrace {
  uint64_t request;  // the handle of the traced one
  std::string context;
};
