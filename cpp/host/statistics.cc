// The server counts requests and executions itself. What it takes from a backend's reports is
// which part of an execution was the model's own work.
#include "instance.h"

struct TRITONBACKEND_ModelInstanceResponseStatistics {};

namespace {

neso::Error* note_compute(TRITONBACKEND_ModelInstance* instance, uint64_t start, uint64_t end) {
  if (neso::Execution::current() == &instance->execution) instance->execution.computed(start, end);
  return nullptr;
}

using ResponseStatistics = TRITONBACKEND_ModelInstanceResponseStatistics;

}  // namespace

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceReportStatistics(
    TRITONBACKEND_ModelInstance* instance, TRITONBACKEND_Request*, bool success, uint64_t,
    uint64_t compute_start_ns, uint64_t compute_end_ns, uint64_t) {
  return success ? note_compute(instance, compute_start_ns, compute_end_ns) : nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceReportBatchStatistics(
    TRITONBACKEND_ModelInstance* instance, uint64_t, uint64_t, uint64_t compute_start_ns,
    uint64_t compute_end_ns, uint64_t) {
  return note_compute(instance, compute_start_ns, compute_end_ns);
}

// The server measures a worker's memory, on cards too, and needs no account of it.

TRITONSERVER_Error* TRITONBACKEND_ModelReportMemoryUsage(TRITONBACKEND_Model*,
                                                         TRITONSERVER_BufferAttributes**,
                                                         uint32_t) {
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceReportMemoryUsage(TRITONBACKEND_ModelInstance*,
                                                                 TRITONSERVER_BufferAttributes**,
                                                                 uint32_t) {
  return nullptr;
}

// Neso keeps no `response_stats` for any model. These succeed all the same, since backends that
// report them fail the response otherwise.

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceResponseStatisticsNew(
    ResponseStatistics** statistics) {
  static ResponseStatistics unused;
  *statistics = &unused;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceResponseStatisticsDelete(ResponseStatistics*) {
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceResponseStatisticsSetModelInstance(
    ResponseStatistics*, TRITONBACKEND_ModelInstance*) {
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceResponseStatisticsSetResponseFactory(
    ResponseStatistics*, TRITONBACKEND_ResponseFactory*) {
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceResponseStatisticsSetResponseStart(
    ResponseStatistics*, uint64_t) {
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceResponseStatisticsSetComputeOutputStart(
    ResponseStatistics*, uint64_t) {
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceResponseStatisticsSetResponseEnd(ResponseStatistics*,
                                                                                uint64_t) {
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceResponseStatisticsSetError(ResponseStatistics*,
                                                                          TRITONSERVER_Error*) {
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceReportResponseStatistics(ResponseStatistics*) {
  return nullptr;
}
