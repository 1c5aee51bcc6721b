{{/* Each of these takes the values. */}}

{{- define "neso.container" -}}
name: neso
image: {{ printf "%s%s%s" .image.repository (ternary "" (printf ":%s" .image.tag) (empty .image.tag)) (ternary "" (printf "@%s" .image.digest) (empty .image.digest)) | quote }}
imagePullPolicy: {{ .image.pullPolicy }}
command: [neso]
args:
  {{- include "neso.args" . | nindent 2 }}
env:
  {{- include "neso.env" . | nindent 2 }}
{{- with .envFrom }}
envFrom:
  {{- toYaml . | nindent 2 }}
{{- end }}
ports:
  {{- range list "http" "grpc" "metrics" }}
  - name: {{ . }}
    containerPort: {{ get $.listen . }}
  {{- end }}
# The ports open once the models have loaded.
startupProbe:
  {{- include "neso.probe" (list . "live") | nindent 2 }}
  periodSeconds: 1
  failureThreshold: {{ int .probes.startupSeconds }}
readinessProbe:
  {{- include "neso.probe" (list . "ready") | nindent 2 }}
  periodSeconds: 5
  failureThreshold: 3
livenessProbe:
  {{- include "neso.probe" (list . "live") | nindent 2 }}
  periodSeconds: 10
  failureThreshold: 6
{{- $resources := deepCopy (default dict .resources) }}
{{- if .gpu.count }}
{{- $_ := set $resources "limits" (set (default dict $resources.limits) .gpu.resourceName .gpu.count) }}
{{- end }}
resources:
  {{- toYaml $resources | nindent 2 }}
securityContext:
  {{- toYaml .securityContext | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  {{- include "neso.mounts" . | nindent 2 }}
{{- end }}

{{- define "neso.args" -}}
- serve
- {{ printf "--model-repository=%s" .models.repository | quote }}
- --model-control-mode={{ .models.controlMode }}
{{- range .models.load }}
- {{ printf "--load-model=%s" . | quote }}
{{- end }}
{{- with .models.memoryBudget }}
- --model-memory-budget={{ . }}B
{{- end }}
- {{ printf "--host=%s" .listen.host | quote }}
- --http-port={{ .listen.http }}
- --grpc-port={{ .listen.grpc }}
- --metrics-port={{ .listen.metrics }}
- --strict-readiness={{ .probes.strictReadiness }}
- --drain-delay={{ int .drain.delaySeconds }}s
- --exit-timeout-secs={{ int .drain.timeoutSeconds }}
- --log-format={{ .logFormat }}
{{- if eq .snapshots.storage "none" }}
- --snapshots=false
{{- else if ne .snapshots.storage "image" }}
{{- /* The volume's own folder is writable by others, which a store may not be. */}}
- --snapshot-dir=/var/lib/neso/snapshots
- --snapshot-max-size={{ .snapshots.maxSize }}B
{{- if contains "://" .models.repository }}
- --download-dir=/var/lib/neso/downloads
{{- end }}
{{- end }}
- --offline={{ not .runtimes.install }}
{{- if .runtimes.install }}
- --runtime-dir=/home/neso/runtimes
{{- end }}
{{- if .apiKeys.secretName }}
- --api-keys-file=/run/neso/api-keys/keys
{{- end }}
{{- if .tls.secretName }}
- --tls-cert=/run/neso/tls/tls.crt
- --tls-key=/run/neso/tls/tls.key
{{- range .tls.except }}
- --tls-except={{ . }}
{{- end }}
{{- end }}
{{- if .tls.clientCASecretName }}
- --tls-client-ca=/run/neso/client-ca/ca.crt
{{- end }}
{{- range .extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{- define "neso.env" -}}
{{- /* Libraries keep caches under HOME, and look the user's name up if USER lacks it. */ -}}
{{- $own := dict "HOME" (dict "value" "/home/neso") "USER" (dict "value" "neso") }}
{{- $resources := default dict .resources }}
{{- /* Neso reads a limit from the cgroup. With none it would start a thread for each of the node's cores. */}}
{{- if and (get (default dict $resources.requests) "cpu") (not (get (default dict $resources.limits) "cpu")) }}
{{- $_ := set $own "NESO_THREADS" (dict "valueFrom" (dict "resourceFieldRef" (dict "resource" "requests.cpu" "divisor" "1"))) }}
{{- end }}
{{- range .env }}
{{- $_ := unset $own .name }}
{{- end }}
{{- $all := list }}
{{- range $name, $source := $own }}
{{- $all = append $all (set $source "name" $name) }}
{{- end }}
{{- toYaml (concat $all (default list .env)) }}
{{- end }}

{{/* Takes the values, and live or ready. */}}
{{- define "neso.probe" -}}
{{- $tls := include "neso.encrypts" (list (first .) "http") }}
{{- /* The kubelet has no certificate to present. */}}
{{- if and $tls (first .).tls.clientCASecretName -}}
tcpSocket:
  port: http
{{- else -}}
httpGet:
  path: /v2/health/{{ last . }}
  port: http
  scheme: {{ if $tls }}HTTPS{{ else }}HTTP{{ end }}
{{- end }}
timeoutSeconds: 5
{{- end }}
