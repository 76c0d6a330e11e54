{{- $name := include "nodegate.name" . }}
{{- $port := include "nodegate.httpAddress" . | splitList ":" | last | atoi }}
{{- $podLabels := dict "app.kubernetes.io/name" "nodegate" }}
{{- $_ := merge $podLabels (.Values.podLabels | default dict) (.Values.labels | default dict) }}
{{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString $port) }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{ include "nodegate.metadata" . }}
spec:
  # A selector cannot be changed, so this one must stay that of the kustomize folders.
  selector:
    matchLabels: {app.kubernetes.io/name: nodegate}
  {{- with .Values.updateStrategy }}
  updateStrategy: {{ toJson . }}
  {{- end }}
  template:
    metadata:
      labels: {{ toJson $podLabels }}
      annotations: {{ merge dict (.Values.podAnnotations | default dict) $scrape | toJson }}
    spec:
      serviceAccountName: {{ quote $name }}
      {{- include "nodegate.commonPodSpec" . | nindent 6 }}
      {{- include "nodegate.placement" . | nindent 6 }}
      tolerations: {{ .Values.tolerations | default list | toJson }}
      terminationGracePeriodSeconds: 5
      containers:
        - name: agent
          image: {{ include "nodegate.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [agent]
          env: {{- include "nodegate.agentEnv" . | nindent 12 }}
          ports: [{name: metrics, containerPort: {{ $port }}}]
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: {{ $port }}, path: /readyz}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: {{ $port }}, path: /healthz}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          resources: {{ .Values.resources | default dict | toJson }}
          securityContext: {{- include "nodegate.securityContext" . | nindent 12 }}
          volumeMounts: {{- include "nodegate.volumeMounts" . | nindent 12 }}
      volumes: {{- include "nodegate.volumes" . | nindent 8 }}
