{{- /*
Helm creates what is in crds/ before all else, which lets pools be installed with their CRD, but never updates it.
So this Job runs before an upgrade, unless the cluster's CRDs are known to be the chart's already.
*/}}
{{- $outdated := list }}
{{- $names := list }}
{{- range $path, $_ := .Files.Glob "crds/*.yaml" }}
  {{- $crd := $.Files.Get $path | fromYaml }}
  {{- $stored := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name | dig "spec" dict }}
  {{- if ne (pick $stored "names" "versions" | toJson) (pick $crd.spec "names" "versions" | toJson) }}
    {{- $outdated = append $outdated $crd }}
    {{- $names = append $names $crd.metadata.name }}
  {{- end }}
{{- end }}

{{- if $outdated }}
{{- $name := printf "%s-renew-crds" (include "nodegate.name" .) }}
{{- $hook := dict "root" . "task" "renew-crds" "event" "pre-upgrade" "weight" 0 }}
{{- $clusterWideHook := merge (dict "clusterWide" true) $hook }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ include "nodegate.hookMetadata" $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ include "nodegate.hookMetadata" $clusterWideHook }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: {{ toJson $names }}
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ include "nodegate.hookMetadata" $clusterWideHook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: batch/v1
kind: Job
metadata: {{ include "nodegate.hookMetadata" (merge (dict "weight" 1) $hook) }}
spec:
  activeDeadlineSeconds: 180
  backoffLimit: 2
  template:
    metadata:
      labels: {{ include "nodegate.hookLabels" . }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "nodegate.commonPodSpec" . | nindent 6 }}
      restartPolicy: Never
      tolerations: [{operator: Exists}]
      {{- with (include "nodegate.presentAgents" . | fromJson).readyNodes }}
      # A node with a ready agent is alive.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range . }}
              - matchFields: [{key: metadata.name, operator: In, values: [{{ quote . }}]}]
              {{- end }}
      {{- else }}
      {{- include "nodegate.placement" . | nindent 6 }}
      {{- end }}
      containers:
        - name: renew-crds
          args:
            - chart-hook
            - renew-crds
            {{- range $outdated }}
            - {{ toJson . | replace "$" "$$" | toJson }}
            {{- end }}
          {{- include "nodegate.hookClient" . | nindent 10 }}
{{- end }}
