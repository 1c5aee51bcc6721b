apiVersion: v1
kind: Service
metadata:
  name: {{ include "neso.name" . }}
  labels:
    {{- include "neso.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "neso.selector" . | nindent 4 }}
  {{- if .Values.sequences.affinity }}
  sessionAffinity: ClientIP
  sessionAffinityConfig:
    clientIP:
      timeoutSeconds: {{ .Values.sequences.affinityTimeoutSeconds }}
  {{- if ne .Values.service.type "ClusterIP" }}
  # Otherwise each node would choose for itself, and hide the client's address from the next.
  externalTrafficPolicy: Local
  {{- end }}
  {{- end }}
  ports:
    - name: http
      port: {{ .Values.service.httpPort }}
      targetPort: http
      appProtocol: {{ if include "neso.encrypts" (list .Values "http") }}https{{ else }}http{{ end }}
    - name: grpc
      port: {{ .Values.service.grpcPort }}
      targetPort: grpc
      appProtocol: {{ if include "neso.encrypts" (list .Values "grpc") }}https{{ else }}kubernetes.io/h2c{{ end }}
---
# Its name resolves to every pod, for clients that choose one themselves. The metrics are
# only here, so that no load balancer publishes them.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "neso.name" . }}-pods
  labels:
    {{- include "neso.labels" . | nindent 4 }}
    app.kubernetes.io/component: pods
spec:
  clusterIP: None
  selector:
    {{- include "neso.selector" . | nindent 4 }}
  ports:
    {{- range list "http" "grpc" "metrics" }}
    - name: {{ . }}
      port: {{ get $.Values.listen . }}
      targetPort: {{ . }}
    {{- end }}
