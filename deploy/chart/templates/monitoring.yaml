{{- if (.Values.podMonitor).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ merge (include "nodegate.metadata" . | fromJson) (pick .Values.podMonitor "labels") | toJson }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: nodegate}
  podMetricsEndpoints:
    - port: metrics
      {{- with .Values.podMonitor.interval }}
      interval: {{ quote . }}
      {{- end }}
      # The alerts name an instance, and a node's name says more than its address.
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
{{- end }}

{{- if (.Values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ merge (include "nodegate.metadata" . | fromJson) (pick .Values.prometheusRule "labels") | toJson }}
spec: {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if (.Values.dashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "nodegate.name" . }}-dashboard
  namespace: {{ .Values.dashboard.namespace | default .Release.Namespace | quote }}
  labels: {{ merge (include "nodegate.labels" . | fromJson) (.Values.dashboard.labels | default dict) | toJson }}
data:
  nodegate.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
