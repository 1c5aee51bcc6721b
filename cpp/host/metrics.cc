// A backend's own metrics, whose values the server keeps.
#include <atomic>

#include "parameter.h"

struct TRITONSERVER_MetricFamily {
  TRITONSERVER_MetricKind kind;
  uint64_t handle = 0;
  std::atomic<uint64_t> metrics{0};
};

struct TRITONSERVER_Metric {
  TRITONSERVER_MetricFamily* family;
  uint64_t handle;
};

struct TRITONSERVER_MetricArgs {
  bool histogram = false;
  std::vector<double> buckets;
};

namespace {

neso_metric operation_on(uint64_t what, const TRITONSERVER_MetricFamily& family,
                         uint64_t metric = 0, double value = 0) {
  neso_metric operation{};
  operation.operation = what;
  operation.family = family.handle;
  operation.kind = family.kind;
  operation.metric = metric;
  operation.value = value;
  return operation;
}

neso::Error* apply(neso_metric& operation) { return neso::from_go(neso::go.metric(&operation)); }

neso::Error* update(uint64_t what, const TRITONSERVER_Metric& metric, double value) {
  neso_metric operation = operation_on(what, *metric.family, metric.handle, value);
  return apply(operation);
}

neso::Error* wrong_kind(const TRITONSERVER_Metric& metric, const char* operation) {
  constexpr const char* kinds[] = {"COUNTER", "GAUGE", "HISTOGRAM"};
  return neso::fail(TRITONSERVER_ERROR_UNSUPPORTED,
                    "TRITONSERVER_METRIC_KIND_%s does not support %s", kinds[metric.family->kind],
                    operation);
}

}  // namespace

TRITONSERVER_Error* TRITONSERVER_MetricFamilyNew(TRITONSERVER_MetricFamily** family,
                                                 TRITONSERVER_MetricKind kind, const char* name,
                                                 const char* description) try {
  if (static_cast<unsigned>(kind) > TRITONSERVER_METRIC_KIND_HISTOGRAM) {
    return neso::fail(TRITONSERVER_ERROR_INVALID_ARG,
                      "metric family '%s' is of the unknown kind %d", name, static_cast<int>(kind));
  }
  std::unique_ptr<TRITONSERVER_MetricFamily> made(new TRITONSERVER_MetricFamily{kind});
  neso_metric operation = operation_on(NESO_FAMILY_NEW, *made);
  operation.name = neso::text_of(name);
  operation.description = neso::text_of(description);
  if (neso::Error* error = apply(operation)) return error;
  made->handle = operation.family;
  *family = made.release();
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONSERVER_MetricFamilyDelete(TRITONSERVER_MetricFamily* family) {
  if (!family) return nullptr;
  if (family->metrics > 0) {
    return neso::fail(
        TRITONSERVER_ERROR_INTERNAL,
        "Must call MetricDelete on all dependent metrics before calling MetricFamilyDelete.");
  }
  neso_metric operation = operation_on(NESO_FAMILY_DELETE, *family);
  delete family;
  return apply(operation);
}

TRITONSERVER_Error* TRITONSERVER_GetMetricFamilyKind(TRITONSERVER_MetricFamily* family,
                                                     TRITONSERVER_MetricKind* kind) {
  *kind = family->kind;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_MetricArgsNew(TRITONSERVER_MetricArgs** args) try {
  *args = new TRITONSERVER_MetricArgs;
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONSERVER_MetricArgsDelete(TRITONSERVER_MetricArgs* args) {
  delete args;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_MetricArgsSetHistogram(TRITONSERVER_MetricArgs* args,
                                                        const double* buckets,
                                                        uint64_t bucket_count) try {
  args->buckets.assign(buckets, buckets + bucket_count);
  args->histogram = true;
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONSERVER_MetricNewWithArgs(TRITONSERVER_Metric** metric,
                                                   TRITONSERVER_MetricFamily* family,
                                                   const TRITONSERVER_Parameter** labels,
                                                   uint64_t label_count,
                                                   const TRITONSERVER_MetricArgs* args) try {
  const bool has_buckets = args && args->histogram;
  if (has_buckets != (family->kind == TRITONSERVER_METRIC_KIND_HISTOGRAM)) {
    return neso::fail(
        TRITONSERVER_ERROR_INVALID_ARG,
        has_buckets
            ? "only a histogram takes buckets"
            : "a histogram needs buckets; give them with TRITONSERVER_MetricArgsSetHistogram");
  }
  const std::vector<neso_parameter> values = neso::values_of(labels, label_count);
  for (const neso_parameter& label : values) {
    if (label.type != TRITONSERVER_PARAMETER_STRING) {
      return neso::fail(TRITONSERVER_ERROR_INVALID_ARG,
                        "the metric's label '%s' must be a TRITONSERVER_PARAMETER_STRING",
                        label.key.data);
    }
  }
  neso_metric operation = operation_on(NESO_METRIC_NEW, *family);
  operation.labels = values.data();
  operation.label_count = values.size();
  if (has_buckets) {
    operation.buckets = args->buckets.data();
    operation.bucket_count = args->buckets.size();
  }
  auto made = std::make_unique<TRITONSERVER_Metric>();
  if (neso::Error* error = apply(operation)) return error;
  *made = {family, operation.metric};
  family->metrics++;
  *metric = made.release();
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONSERVER_MetricNew(TRITONSERVER_Metric** metric,
                                           TRITONSERVER_MetricFamily* family,
                                           const TRITONSERVER_Parameter** labels,
                                           uint64_t label_count) {
  return TRITONSERVER_MetricNewWithArgs(metric, family, labels, label_count, nullptr);
}

TRITONSERVER_Error* TRITONSERVER_MetricDelete(TRITONSERVER_Metric* metric) {
  if (!metric) return nullptr;
  neso::Error* error = update(NESO_METRIC_DELETE, *metric, 0);
  metric->family->metrics--;
  delete metric;
  return error;
}

TRITONSERVER_Error* TRITONSERVER_GetMetricKind(TRITONSERVER_Metric* metric,
                                               TRITONSERVER_MetricKind* kind) {
  return TRITONSERVER_GetMetricFamilyKind(metric->family, kind);
}

TRITONSERVER_Error* TRITONSERVER_MetricValue(TRITONSERVER_Metric* metric, double* value) {
  if (metric->family->kind == TRITONSERVER_METRIC_KIND_HISTOGRAM)
    return wrong_kind(*metric, "Value");
  neso_metric operation = operation_on(NESO_METRIC_VALUE, *metric->family, metric->handle);
  if (neso::Error* error = apply(operation)) return error;
  *value = operation.value;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_MetricIncrement(TRITONSERVER_Metric* metric, double value) {
  if (metric->family->kind == TRITONSERVER_METRIC_KIND_HISTOGRAM)
    return wrong_kind(*metric, "Increment");
  if (metric->family->kind == TRITONSERVER_METRIC_KIND_COUNTER && !(value >= 0)) {
    return neso::fail(TRITONSERVER_ERROR_INVALID_ARG,
                      "TRITONSERVER_METRIC_KIND_COUNTER can only be incremented monotonically by "
                      "non-negative values.");
  }
  return update(NESO_METRIC_INCREMENT, *metric, value);
}

TRITONSERVER_Error* TRITONSERVER_MetricSet(TRITONSERVER_Metric* metric, double value) {
  if (metric->family->kind != TRITONSERVER_METRIC_KIND_GAUGE) return wrong_kind(*metric, "Set");
  return update(NESO_METRIC_SET, *metric, value);
}

TRITONSERVER_Error* TRITONSERVER_MetricObserve(TRITONSERVER_Metric* metric, double value) {
  if (metric->family->kind != TRITONSERVER_METRIC_KIND_HISTOGRAM)
    return wrong_kind(*metric, "Observe");
  return update(NESO_METRIC_OBSERVE, *metric, value);
}
