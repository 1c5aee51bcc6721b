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

TRITONSERVER_Error* TRITONSERVER_InferenceTraceReportActivity(TRITONSERVER_InferenceTrace* trace,
                                                              uint64_t timestamp_ns,
                                                              const char* activity) {
  const neso_text name = neso::text_of(activity);
  if (trace) neso::go.activity(trace->request, &name, timestamp_ns);
  return nullptr;
}
