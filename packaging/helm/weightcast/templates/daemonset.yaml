{{- $name := include "weightcast.name" . -}}
{{- $port := int .Values.port -}}
{{- $user := int .Values.user -}}
{{- $located := .Values.locality.nodeLabels -}}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) -}}
{{- if .Values.prometheusAnnotations -}}
{{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString $port) -}}
{{- $annotations = merge $annotations $scrape -}}
{{- end -}}
{{- if and .Values.hub.enabled (eq $port (int .Values.hub.port)) -}}
{{- fail "port and hub.port must differ" -}}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "weightcast.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "weightcast.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # A new agent cannot lock the folder until the old one has ended.
      maxSurge: 0
      maxUnavailable: {{ toJson .Values.maxUnavailable }}
  template:
    metadata:
      labels: {{- include "weightcast.labels" . | nindent 8 }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- range $key := list "imagePullSecrets" "nodeSelector" "affinity" "tolerations" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if $located }}
      serviceAccountName: {{ $name | quote }}
      {{- end }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: {{ $user }}
        runAsGroup: {{ $user }}
        seccompProfile: { type: RuntimeDefault }
      {{- if or .Values.cache.chown $located }}
      initContainers:
        {{- if .Values.cache.chown }}
        - name: chown
          {{- include "weightcast.image" . | nindent 10 }}
          command:
            - sh
            - -ec
            - |
              [ "$(stat -c %u /cache)" != {{ $user }} ] || exit 0
              # A slip in cache.hostPath must not give away a folder that the node uses.
              if ! names=$(ls -A /cache) || [ -n "${names#lost+found}" ]; then
                echo "$1 is not user {{ $user }}'s, and may be in use. Name an empty folder as" \
                  "cache.hostPath, or run chown -R {{ $user }}:{{ $user }} on this one." >&2
                exit 1
              fi
              chown {{ $user }}:{{ $user }} /cache
            - sh
            - {{ include "weightcast.text" .Values.cache.hostPath }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL], add: [CHOWN] }
          volumeMounts:
            - { name: cache, mountPath: /cache }
        {{- end }}
        {{- if $located }}
        {{- $paths := list }}
        {{- range $located }}
        {{- $paths = append $paths (printf "{.metadata.labels.%s}" (replace "." "\\." .)) }}
        {{- end }}
        - name: locality
          image: {{ .Values.locality.image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy | quote }}
          command: [sh, -ec, 'kubectl get node "$NODE" --output jsonpath="$LABELS" >/node/locality']
          env:
            - name: NODE
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - { name: LABELS, value: {{ join "/" $paths | quote }} }
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          securityContext: {{- include "weightcast.confined" . | nindent 12 }}
          volumeMounts:
            - { name: node, mountPath: /node }
            - { name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount }
        {{- end }}
      {{- end }}
      containers:
        - name: agent
          {{- include "weightcast.image" . | nindent 10 }}
          {{- if $located }}
          command: [sh, -ec, 'WEIGHTCAST_LOCALITY=$(cat /node/locality) exec weightcast "$@"', sh]
          {{- end }}
          args:
            - agent
            - --cache=/cache
            {{- with .Values.cache.size }}
            - {{ print "--cache-size=" . | quote }}
            {{- end }}
            - {{ printf "--peers=%s-peers.%s.svc:%d" $name .Release.Namespace $port | quote }}
            - --listen={{ $port }}
            {{- if .Values.hub.enabled }}
            - {{ printf "--hub=[%s]:%d" .Values.hub.address (int .Values.hub.port) | quote }}
            {{- end }}
            {{- range .Values.allow }}
            - {{ include "weightcast.text" (print "--allow=" .) }}
            {{- end }}
            {{- if .Values.tls }}
            - --tls
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ include "weightcast.text" . }}
            {{- end }}
          env:
            - name: WEIGHTCAST_TOKEN
              valueFrom:
                secretKeyRef: { name: {{ include "weightcast.secret" . | quote }}, key: token }
            {{- with .Values.hub.upstream }}
            - { name: HF_ENDPOINT, value: {{ include "weightcast.text" . }} }
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - { name: agent, containerPort: {{ $port }} }
            {{- if .Values.hub.enabled }}
            - { name: hub, containerPort: {{ int .Values.hub.port }} }
            {{- end }}
          # Opening a full cache on a slow disk may take minutes.
          startupProbe:
            httpGet: { path: /healthz, port: agent }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          # These two are patient, since the node's pods have no other agent to turn to.
          readinessProbe:
            httpGet: { path: /healthz, port: agent }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 4
          livenessProbe:
            httpGet: { path: /healthz, port: agent }
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          securityContext: {{- include "weightcast.confined" . | nindent 12 }}
          volumeMounts:
            - { name: cache, mountPath: /cache }
            {{- if $located }}
            - { name: node, mountPath: /node, readOnly: true }
            {{- end }}
      volumes:
        - name: cache
          hostPath:
            path: {{ .Values.cache.hostPath | quote }}
            type: {{ if .Values.cache.chown }}DirectoryOrCreate{{ else }}Directory{{ end }}
        {{- if $located }}
        - { name: node, emptyDir: {} }
        # Mounted by hand, so that the agent itself has no way into the API.
        - name: account
          projected:
            sources:
              - serviceAccountToken: { path: token }
              - configMap: { name: kube-root-ca.crt }
        {{- end }}
