# Values for prometheus-adapter's chart. They give each pod the metric neso_queue_seconds, which
# Neso's chart scales on: the mean wait for an instance, or 0 with no request.
rules:
  custom:
    - seriesQuery: neso_models_loaded{namespace!="", pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name:
        matches: ^.*$
        as: neso_queue_seconds
      metricsQuery: >-
        sum by (<<.GroupBy>>) (rate(neso_inference_queue_duration_seconds_sum{<<.LabelMatchers>>}[1m]))
        / (sum by (<<.GroupBy>>) (rate(neso_inference_queue_duration_seconds_count{<<.LabelMatchers>>}[1m])) > 0)
        or 0 * sum by (<<.GroupBy>>) (neso_models_loaded{<<.LabelMatchers>>})
