{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "neso.name" . }}
  labels:
    {{- toYaml (merge (include "neso.labels" . | fromYaml) (default dict .Values.serviceMonitor.labels)) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "neso.selector" . | nindent 6 }}
      app.kubernetes.io/component: pods
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      relabelings:
        - targetLabel: job
          replacement: {{ include "neso.name" . | quote }}
      {{- with .Values.serviceMonitor.tlsConfig }}
      scheme: https
      tlsConfig:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.apiKeys.metricsKey }}
      authorization:
        credentials:
          name: {{ quote $.Values.apiKeys.secretName }}
          key: {{ quote . }}
      {{- end }}
{{- end }}
