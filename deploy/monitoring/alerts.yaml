# For the Prometheus Operator. Its `spec` alone is a rule file for a plain Prometheus.
# Servers are found by their metrics, so the job may have any name.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: neso
spec:
  groups:
    - name: neso
      rules:
        - alert: NesoServerDown
          expr: >-
            up == 0 and on (namespace, job) last_over_time(neso_models_loaded[1h])
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} of {{ $labels.job }} does not answer scrapes"
            description: It has crashed, or its models do not load. Its log has the reason.

        - alert: NesoAllServersDown
          expr: >-
            count by (namespace, job) (last_over_time(neso_models_loaded[1h]))
            unless count by (namespace, job) (neso_models_loaded)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "No server of {{ $labels.job }} answers scrapes"
            description: Some did within the last hour. Look at the pods' events and logs.

        - alert: NesoModelFailing
          expr: >-
            sum by (namespace, job, model) (rate(nv_inference_request_failure{reason=~"BACKEND|OTHER"}[5m]))
            / (
              sum by (namespace, job, model) (rate(nv_inference_request_success[5m]))
              + sum by (namespace, job, model) (rate(nv_inference_request_failure[5m]))
            ) > 0.05
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.model }} fails {{ $value | humanizePercentage }} of its requests"
            description: Its callers get the reason. If a new version is the cause, roll it back.

        - alert: NesoQueueRejecting
          expr: >-
            sum by (namespace, job, model) (rate(nv_inference_request_failure{reason="REJECTED"}[5m]))
            / (
              sum by (namespace, job, model) (rate(nv_inference_request_success[5m]))
              + sum by (namespace, job, model) (rate(nv_inference_request_failure[5m]))
            ) > 0.01
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "The queue of {{ $labels.model }} rejects {{ $value | humanizePercentage }} of its requests"
            description: It is full, or requests time out in it. Add replicas or instances.

        - alert: NesoQueueSlow
          expr: >-
            sum by (namespace, job, model) (rate(neso_inference_queue_duration_seconds_sum[5m]))
            / sum by (namespace, job, model) (rate(neso_inference_queue_duration_seconds_count[5m]))
            > 0.25
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "Requests wait {{ $value | humanizeDuration }} for {{ $labels.model }} on average"
            description: Add replicas or instances, or raise the autoscaler's maximum.

        - alert: NesoModelStuck
          expr: >-
            min_over_time(nv_inference_pending_request_count[5m]) > 0
            and rate(nv_inference_exec_count[5m]) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.model }} on {{ $labels.instance }} has requests waiting, and finishes no batch"
            description: Restart the server. The parameter neso.hang_timeout replaces a worker that hangs.

        - alert: NesoLimitReached
          expr: >-
            sum by (namespace, job, limit) (rate(neso_limit_refusals_total[5m])) > 0.1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.job }} turns clients away at its limit {{ $labels.limit }}"
            description: Add replicas, or raise the flag of that name.

        - alert: NesoModelsThrashing
          expr: >-
            sum by (namespace, job, instance) (rate(neso_model_wake_duration_seconds_sum[5m])) > 0.25
            and sum by (namespace, job, instance) (rate(neso_model_evictions_total{reason="memory"}[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} spends {{ $value | humanizePercentage }} of its time waking models, and evicts others for room"
            description: The models in use do not fit together. Raise --model-memory-budget.

        - alert: NesoStoreUnreachable
          expr: neso_store_up == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} cannot list {{ $labels.repository }}"
            description: >-
              Loaded models serve on, but a new pod may not start. Check the store and its credentials.

        - alert: NesoSnapshotsMissing
          expr: rate(neso_snapshot_misses_total[5m]) > 0
          for: 30m
          labels: {severity: info}
          annotations:
            summary: "{{ $labels.instance }} keeps loading models without snapshots"
            description: They serve, but wake slowly. The log says why; often --snapshot-max-size is too small.
