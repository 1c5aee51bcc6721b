// The actions that report to statistics, traces and metrics. Each follows the request's "script".
#pragma once

#include <unistd.h>

#include <sstream>

#include "probe.h"

namespace probe {

using Factory = Owned<TRITONBACKEND_ResponseFactory, TRITONBACKEND_ResponseFactoryDelete>;

// The code is that of the response's error, or -1 for none.
inline TRITONSERVER_Error* ReportResponse(TRITONBACKEND_ModelInstance* instance,
                                          TRITONBACKEND_ResponseFactory* factory, int code,
                                          uint64_t start, uint64_t output, uint64_t end) {
  TRITONBACKEND_ModelInstanceResponseStatistics* statistics;
  Check(TRITONBACKEND_ModelInstanceResponseStatisticsNew(&statistics));
  const OwnedError error{code < 0 ? nullptr
                                  : TRITONSERVER_ErrorNew(TRITONSERVER_Error_Code(code), "")};
  Check(TRITONBACKEND_ModelInstanceResponseStatisticsSetModelInstance(statistics, instance));
  Check(TRITONBACKEND_ModelInstanceResponseStatisticsSetResponseFactory(statistics, factory));
  Check(TRITONBACKEND_ModelInstanceResponseStatisticsSetResponseStart(statistics, start));
  Check(TRITONBACKEND_ModelInstanceResponseStatisticsSetComputeOutputStart(statistics, output));
  Check(TRITONBACKEND_ModelInstanceResponseStatisticsSetResponseEnd(statistics, end));
  Check(TRITONBACKEND_ModelInstanceResponseStatisticsSetError(statistics, error.get()));
  TRITONSERVER_Error* result = TRITONBACKEND_ModelInstanceReportResponseStatistics(statistics);
  Check(TRITONBACKEND_ModelInstanceResponseStatisticsDelete(statistics));
  return result;
}

// The script has a code and three times for each response. Each gets a factory of its own.
inline void ReportResponses(Turn& turn) {
  std::istringstream script(Text(turn.request, "script"));
  for (int i = 0, code, start, output, end; script >> code >> start >> output >> end; ++i) {
    TRITONBACKEND_ResponseFactory* factory;
    Check(TRITONBACKEND_ResponseFactoryNew(&factory, turn.request));
    const Factory owner(factory);
    turn.report.Outcome(std::to_string(i),
                        ReportResponse(turn.instance, factory, code, start, output, end));
  }
}

// The script has a memory type, a device and a size for each entry.
template <typename Owner>
void ReportMemory(TRITONSERVER_Error* (*report)(Owner*, TRITONSERVER_BufferAttributes**, uint32_t),
                  Owner* owner, const std::string& text) {
  std::istringstream script(text);
  std::vector<TRITONSERVER_BufferAttributes*> usage;
  for (int64_t type, device, size; script >> type >> device >> size;) {
    Check(TRITONSERVER_BufferAttributesNew(&usage.emplace_back()));
    Check(TRITONSERVER_BufferAttributesSetMemoryType(usage.back(), TRITONSERVER_MemoryType(type)));
    Check(TRITONSERVER_BufferAttributesSetMemoryTypeId(usage.back(), device));
    Check(TRITONSERVER_BufferAttributesSetByteSize(usage.back(), size));
  }
  Check(report(owner, usage.data(), usage.size()));
  for (auto* entry : usage) Check(TRITONSERVER_BufferAttributesDelete(entry));
}

// The script names activities, which are a microsecond apart. The request may have no trace.
inline void ReportActivities(Turn& turn) {
  TRITONSERVER_InferenceTrace* trace = Get(TRITONBACKEND_RequestTrace, turn.request);
  std::istringstream script(Text(turn.request, "script"));
  usleep(10'000);  // so that they lie well within the request
  uint64_t time = Now();
  usleep(10'000);
  for (std::string name; script >> name; time += 1000) {
    Check(TRITONSERVER_InferenceTraceReportActivity(trace, time, name.c_str()));
  }
  turn.report.Number("traced", trace != nullptr);
}

// "new" makes a handle on a family, whose kind is "count", and one on its series, and adds 1.
// "share" does so with the latest family's handle. "delete" undoes the latest of either.
inline void HandleMetrics(Turn& turn) {
  static std::vector<std::pair<TRITONSERVER_MetricFamily*, TRITONSERVER_Metric*>> handles;
  const std::string script = Text(turn.request, "script");
  if (script == "delete") {
    const auto [family, metric] = handles.back();
    handles.pop_back();
    Check(TRITONSERVER_MetricDelete(metric));
    if (handles.empty() || handles.back().first != family)
      Check(TRITONSERVER_MetricFamilyDelete(family));
    return;
  }
  TRITONSERVER_MetricFamily* family = script == "share" ? handles.back().first : nullptr;
  const auto kind = TRITONSERVER_MetricKind(Number(turn.request, "count"));
  if (!family)
    Check(TRITONSERVER_MetricFamilyNew(&family, kind, "probe_passing", "A test's metric."));
  TRITONSERVER_Metric* metric;
  Check(TRITONSERVER_MetricNew(&metric, family, nullptr, 0));
  handles.emplace_back(family, metric);
  Check(TRITONSERVER_MetricIncrement(metric, 1));
}

}  // namespace probe
