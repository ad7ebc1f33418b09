{{- $name := include "weightcast.name" . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "weightcast.labels" . | nindent 4 }}
spec:
  internalTrafficPolicy: Local
  selector: {{- include "weightcast.selector" . | nindent 4 }}
  ports:
    - { name: agent, port: {{ int .Values.port }}, targetPort: agent }
    {{- if .Values.hub.enabled }}
    - { name: hub, port: {{ int .Values.hub.port }}, targetPort: hub }
    {{- end }}
---
# It names only the agents that are ready. A DaemonSet's pod is never taken off a dead node, so with
# publishNotReadyAddresses the others would be told of that one for good.
apiVersion: v1
kind: Service
metadata:
  name: {{ print $name "-peers" | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "weightcast.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "weightcast.selector" . | nindent 4 }}
  ports:
    - { name: agent, port: {{ int .Values.port }}, targetPort: agent }
