{{- include "neso.check" .Values -}}
{{- $stateful := eq (include "neso.kind" .) "StatefulSet" -}}
apiVersion: apps/v1
kind: {{ include "neso.kind" . }}
metadata:
  name: {{ include "neso.name" . }}
  labels:
    {{- include "neso.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "neso.selector" . | nindent 6 }}
  # Proxies learn of a new pod before the next old one stops.
  minReadySeconds: {{ int .Values.drain.delaySeconds }}
  {{- if $stateful }}
  serviceName: {{ include "neso.name" . }}-pods
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy:
    whenDeleted: Delete
    whenScaled: Retain
  volumeClaimTemplates:
    - metadata:
        name: snapshots
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.snapshots.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.snapshots.claimSize }}
  {{- else }}
  progressDeadlineSeconds: {{ add .Values.probes.startupSeconds .Values.drain.delaySeconds 600 }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      {{- toYaml .Values.rollingUpdate | nindent 6 }}
  {{- end }}
  template:
    metadata:
      labels:
        {{- toYaml (merge (include "neso.selector" . | fromYaml) (default dict .Values.podLabels)) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "neso.serviceAccount" . | quote }}
      automountServiceAccountToken: false
      # Each flag has a variable, and a Service named neso-http would set NESO_HTTP_PORT.
      enableServiceLinks: false
      # The pause container is then process 1, and reaps what a crashed worker leaves behind.
      shareProcessNamespace: true
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.timeoutSeconds 5 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - {{ include "neso.container" .Values | indent 10 | trim }}
      volumes:
        {{- include "neso.volumes" .Values | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "initContainers" "priorityClassName" "nodeSelector" "affinity" }}
      {{- with get $.Values $field }}
      {{- toYaml (dict $field .) | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.gpu.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- $tolerations := default list .Values.tolerations }}
      {{- if .Values.gpu.count }}
      {{- $tolerations = append $tolerations (dict "key" .Values.gpu.resourceName "operator" "Exists" "effect" "NoSchedule") }}
      {{- end }}
      {{- with $tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "neso.selector" . | nindent 14 }}
        {{- end }}
