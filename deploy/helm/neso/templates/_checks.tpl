{{/* Refuses what the schema cannot: values that are wrong only together. */}}
{{- define "neso.check" -}}
{{- if not .image.repository }}
  {{- fail "image.repository is required: build Neso's Dockerfile, push the image, and name it here" }}
{{- end }}
{{- if not (or .image.tag .image.digest) }}
  {{- fail "image.tag or image.digest is required" }}
{{- end }}
{{- if and .models.load (not (has .models.controlMode (list "explicit" "on-demand"))) }}
  {{- fail "models.load needs models.controlMode explicit or on-demand" }}
{{- end }}
{{- if and .models.memoryBudget (ne .models.controlMode "on-demand") }}
  {{- fail "models.memoryBudget needs models.controlMode on-demand" }}
{{- end }}
{{- if and .models.volume (not (hasPrefix "/models/" (printf "%s/" .models.repository))) }}
  {{- fail "models.volume is mounted at /models, so models.repository must be there or below" }}
{{- end }}
{{- /* The grace period, the probes and the Services would not follow these flags. */}}
{{- $owners := dict "--drain-delay" "drain.delaySeconds" "--exit-timeout-secs" "drain.timeoutSeconds" "--http-port" "listen.http" "--grpc-port" "listen.grpc" "--metrics-port" "listen.metrics" }}
{{- range .extraArgs }}
  {{- $flag := first (splitList "=" .) }}
  {{- with get $owners $flag }}
    {{- fail (printf "extraArgs cannot have %s, which the rest of the pod would not follow; set %s" $flag .) }}
  {{- end }}
{{- end }}
{{- if and .snapshots.storageClassName (ne .snapshots.storage "persistent") }}
  {{- fail "snapshots.storageClassName needs snapshots.storage persistent" }}
{{- end }}
{{- if and .tls.clientCASecretName (not .tls.secretName) }}
  {{- fail "tls.clientCASecretName needs tls.secretName" }}
{{- end }}
{{- if and .apiKeys.metricsKey (not .apiKeys.secretName) }}
  {{- fail "apiKeys.metricsKey needs apiKeys.secretName" }}
{{- end }}
{{- if .serviceMonitor.enabled }}
  {{- if and .apiKeys.secretName (not .apiKeys.metricsKey) }}
    {{- fail "API keys guard the metrics too: set apiKeys.metricsKey to the Secret's entry that has a key with the right read" }}
  {{- end }}
  {{- if ne (empty (include "neso.encrypts" (list . "metrics"))) (empty .serviceMonitor.tlsConfig) }}
    {{- fail "serviceMonitor.tlsConfig is needed if the metrics port has TLS, and only then; see tls.except" }}
  {{- end }}
{{- end }}
{{- with .autoscaling }}
  {{- if and .enabled (eq .provider "keda") (not .prometheusAddress) }}
    {{- fail "autoscaling.prometheusAddress is required, for KEDA to read the queue time from" }}
  {{- end }}
  {{- if gt (int .minReplicas) (int .maxReplicas) }}
    {{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
  {{- end }}
{{- end }}
{{- end }}
