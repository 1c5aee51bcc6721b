{{/* Leaves room for the suffixes of a StatefulSet's revisions and of the headless Service. */}}
{{- define "neso.name" -}}
{{- $name := ternary .Release.Name (printf "%s-neso" .Release.Name) (contains "neso" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "neso.selector" -}}
app.kubernetes.io/name: neso
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "neso.labels" -}}
{{ include "neso.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "neso.kind" -}}
{{ ternary "StatefulSet" "Deployment" (eq .Values.snapshots.storage "persistent") }}
{{- end }}

{{- define "neso.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (ternary (include "neso.name" .) "default" .Values.serviceAccount.create) }}
{{- end }}

{{/* Takes the values and a protocol, and is empty unless that port has TLS. */}}
{{- define "neso.encrypts" -}}
{{- $tls := (first .).tls -}}
{{- if and $tls.secretName (not (has (last .) (default list $tls.except))) }}true{{ end -}}
{{- end }}
