{{/* A Service's name has at most 63 characters, and one of them ends in -peers. */}}
{{- define "weightcast.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if not (regexMatch "^([a-z].*)?weightcast" $name) -}}
{{- $name = print "weightcast-" $name -}}
{{- end -}}
{{- $name | trunc 57 | trimSuffix "-" -}}
{{- end -}}

{{- define "weightcast.secret" -}}
{{- .Values.token.existingSecret | default (include "weightcast.name" .) -}}
{{- end -}}

{{- define "weightcast.selector" -}}
app.kubernetes.io/name: weightcast
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "weightcast.labels" -}}
{{ include "weightcast.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
{{- end -}}

{{/* For arguments and variables, in which the kubelet would expand $(NAME). */}}
{{- define "weightcast.text" -}}
{{- . | replace "$" "$$" | quote -}}
{{- end -}}

{{- define "weightcast.image" -}}
image: {{ print .Values.image.repository ":" .Values.image.tag | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy | quote }}
{{- end -}}

{{- define "weightcast.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end -}}
