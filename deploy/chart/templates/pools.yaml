{{- range $name, $spec := .Values.pools }}
{{- if $spec }}
---
apiVersion: nodegate.dev/v1alpha1
kind: AddressPool
metadata:
  name: {{ quote $name }}
  labels: {{ include "nodegate.labels" $ }}
spec: {{ toJson $spec }}
{{- end }}
{{- end }}
