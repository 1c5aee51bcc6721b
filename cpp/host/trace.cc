#include "trace.h"

TRITONSERVER_Error* TRITONSERVER_InferenceTraceSpawnChildTrace(
    TRITONSERVER_InferenceTrace* trace, TRITONSERVER_InferenceTrace** child) try {
  *child = trace ? new TRITONSERVER_InferenceTrace(*trace) : nullptr;
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONSERVER_InferenceTraceDelete(TRITONSERVER_InferenceTrace* trace) {
  delete trace;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceTraceContext(TRITONSERVER_InferenceTrace* trace,
                                                       const char** context) {
  *context = trace ? trace->context.c_str() : "";
  return nullptr;
}

// The activity is not recorded. An error would make a backend fail just the requests that are
// traced.
TRITONSERVER_Error* TRITONSERVER_InferenceTraceReportActivity(TRITONSERVER_InferenceTrace*,
                                                              uint64_t, const char*) {
  return nullptr;
}
