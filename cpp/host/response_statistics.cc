// What a backend reports of each response, which the server sums as `response_stats`.
#include "factory.h"

struct TRITONBACKEND_ModelInstanceResponseStatistics {
  TRITONBACKEND_ResponseFactory* factory = nullptr;  // borrowed, as is the error
  TRITONSERVER_Error* error = nullptr;
  uint64_t start = 0;
  uint64_t output_start = 0;  // 0 if there was no output
  uint64_t end = 0;
};

namespace {

using ResponseStatistics = TRITONBACKEND_ModelInstanceResponseStatistics;

uint64_t outcome_of(const ResponseStatistics& statistics) {
  if (!statistics.error) return statistics.output_start ? NESO_SUCCEEDED : NESO_EMPTY;
  return statistics.error->code == TRITONSERVER_ERROR_CANCELLED ? NESO_CANCELLED : NESO_FAILED;
}

}  // namespace

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceResponseStatisticsNew(
    ResponseStatistics** statistics) try {
  *statistics = new ResponseStatistics;
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceResponseStatisticsDelete(
    ResponseStatistics* statistics) {
  delete statistics;
  return nullptr;
}

// The instance only says which model's statistics these are, and a worker has one model.
TRITONSERVER_Error* TRITONBACKEND_ModelInstanceResponseStatisticsSetModelInstance(
    ResponseStatistics*, TRITONBACKEND_ModelInstance*) {
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceResponseStatisticsSetResponseFactory(
    ResponseStatistics* statistics, TRITONBACKEND_ResponseFactory* factory) {
  statistics->factory = factory;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceResponseStatisticsSetResponseStart(
    ResponseStatistics* statistics, uint64_t time_ns) {
  statistics->start = time_ns;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceResponseStatisticsSetComputeOutputStart(
    ResponseStatistics* statistics, uint64_t time_ns) {
  statistics->output_start = time_ns;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceResponseStatisticsSetResponseEnd(
    ResponseStatistics* statistics, uint64_t time_ns) {
  statistics->end = time_ns;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceResponseStatisticsSetError(
    ResponseStatistics* statistics, TRITONSERVER_Error* error) {
  statistics->error = error;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceReportResponseStatistics(
    ResponseStatistics* statistics) {
  const auto [factory, error, start, output_start, end] = *statistics;
  if (!factory) {
    return neso::fail(TRITONSERVER_ERROR_INVALID_ARG,
                      "the response statistics name no request; call "
                      "TRITONBACKEND_ModelInstanceResponseStatisticsSetResponseFactory first");
  }
  // As in Triton, a report that is refused takes its place too.
  const uint64_t place = factory->reports++;
  const uint64_t outcome = outcome_of(*statistics);
  const uint64_t infer_end = output_start && outcome != NESO_CANCELLED ? output_start : end;
  if (start > infer_end || infer_end > end) {
    return neso::fail(TRITONSERVER_ERROR_INVALID_ARG,
                      "the response's times are out of order: its start comes first, then the "
                      "start of its output if it has one, and then its end");
  }
  const neso_response_report report{place, outcome, infer_end - start, end - infer_end};
  neso::go.responded(&report, factory->finished());
  return nullptr;
}
