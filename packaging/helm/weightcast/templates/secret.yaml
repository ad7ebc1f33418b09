{{- if not .Values.token.existingSecret }}
{{- $name := include "weightcast.name" . }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace $name | dig "data" "token" "" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "weightcast.labels" . | nindent 4 }}
  annotations:
    # Copies in other namespaces then still hold after the chart is installed anew.
    helm.sh/resource-policy: keep
data:
  token: {{ $kept | default (randAlphaNum 64 | b64enc) | quote }}
{{- end }}
