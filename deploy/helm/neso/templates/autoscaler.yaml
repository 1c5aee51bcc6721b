{{- if .Values.autoscaling.enabled }}
{{- $keda := eq .Values.autoscaling.provider "keda" }}
apiVersion: {{ ternary "keda.sh/v1alpha1" "autoscaling/v2" $keda }}
kind: {{ ternary "ScaledObject" "HorizontalPodAutoscaler" $keda }}
metadata:
  name: {{ include "neso.name" . }}
  labels:
    {{- include "neso.labels" . | nindent 4 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: {{ include "neso.kind" . }}
    name: {{ include "neso.name" . }}
  {{- $ours := printf "{namespace=%q, job=%q}" .Release.Namespace (include "neso.name" .) }}
  {{- with .Values.autoscaling }}
  {{- if $keda }}
  minReplicaCount: {{ .minReplicas }}
  maxReplicaCount: {{ .maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        {{- toYaml .behavior | nindent 8 }}
  triggers:
    - type: prometheus
      # The query is a mean already, and is not to be divided among the pods.
      metricType: Value
      metadata:
        serverAddress: {{ quote .prometheusAddress }}
        threshold: {{ int .targetQueueMilliseconds | quote }}
        # Missing metrics are an error, and no reason to scale down.
        ignoreNullValues: "false"
        # With no request it gives 0, not NaN, and so it does before any model has loaded.
        query: >-
          1000 * sum(rate(neso_inference_queue_duration_seconds_sum{{ $ours }}[1m]))
          / (sum(rate(neso_inference_queue_duration_seconds_count{{ $ours }}[1m])) > 0)
          or 0 * sum(neso_models_loaded{{ $ours }})
  {{- else }}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  behavior:
    {{- toYaml .behavior | nindent 4 }}
  metrics:
    - type: Pods
      pods:
        metric:
          name: neso_queue_seconds
        target:
          type: AverageValue
          averageValue: {{ int .targetQueueMilliseconds }}m
  {{- end }}
  {{- end }}
{{- end }}
