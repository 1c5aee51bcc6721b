{{/* Each of these takes the values. No Secret is mounted by subPath, which would hide its changes. */}}

{{- define "neso.mounts" -}}
- {name: tmp, mountPath: /tmp}
- {name: home, mountPath: /home/neso}
- {name: shm, mountPath: /dev/shm}
{{- if has .snapshots.storage (list "emptyDir" "persistent") }}
- {name: snapshots, mountPath: /var/lib/neso}
{{- end }}
{{- if .models.volume }}
- {name: models, mountPath: /models, readOnly: {{ .models.readOnly }}}
{{- end }}
{{- if .apiKeys.secretName }}
- {name: api-keys, mountPath: /run/neso/api-keys, readOnly: true}
{{- end }}
{{- if .tls.secretName }}
- {name: tls, mountPath: /run/neso/tls, readOnly: true}
{{- end }}
{{- if .tls.clientCASecretName }}
- {name: client-ca, mountPath: /run/neso/client-ca, readOnly: true}
{{- end }}
{{- with .extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "neso.volumes" -}}
- {name: tmp, emptyDir: {}}
- {name: home, emptyDir: {}}
- {name: shm, emptyDir: {medium: Memory, sizeLimit: {{ .sharedMemorySize }}}}
{{- if eq .snapshots.storage "emptyDir" }}
{{- /* A sizeLimit would evict the pod in a large build, where a full disk only ends the build. */}}
- {name: snapshots, emptyDir: {}}
{{- end }}
{{- with deepCopy (default dict .models.volume) }}
{{- /* The kubelet gives every file of a writable claim to fsGroup, even if the mount is read-only. */}}
{{- with .persistentVolumeClaim }}
{{- $_ := set . "readOnly" (dig "readOnly" $.models.readOnly .) }}
{{- end }}
- name: models
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .apiKeys.secretName }}
- name: api-keys
  secret:
    secretName: {{ quote . }}
    defaultMode: 288 # 0440
    items:
      - {key: {{ quote $.apiKeys.key }}, path: keys}
{{- end }}
{{- with .tls.secretName }}
- name: tls
  secret:
    secretName: {{ quote . }}
    defaultMode: 288 # 0440
{{- end }}
{{- with .tls.clientCASecretName }}
- name: client-ca
  secret:
    secretName: {{ quote . }}
    items:
      - {key: ca.crt, path: ca.crt}
{{- end }}
{{- with .extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end }}
