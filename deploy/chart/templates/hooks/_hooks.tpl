{{/* A hook's metadata, as one line of YAML. It takes a dict of `root`, `task` (which ends the name), `event` and
     `weight`, and `clusterWide` for an object that has no namespace. */}}
{{- define "nodegate.hookMetadata" -}}
{{- $annotations := dict "helm.sh/hook" .event "helm.sh/hook-weight" (toString .weight) -}}
{{- $_ := set $annotations "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" -}}
{{- $_ := set $annotations "helm.sh/hook-output-log-policy" "hook-succeeded,hook-failed" -}}
{{- $metadata := dict "name" (printf "%s-%s" (include "nodegate.name" .root) .task) "annotations" $annotations -}}
{{- $_ := set $metadata "labels" (include "nodegate.hookLabels" .root | fromJson) -}}
{{- if not .clusterWide -}}
  {{- $_ := set $metadata "namespace" .root.Release.Namespace -}}
{{- end -}}
{{- toJson $metadata -}}
{{- end }}

{{/* A hook's pod must not have the agents' name label, or their DaemonSet would claim it. */}}
{{- define "nodegate.hookLabels" -}}
{{- merge (dict "app.kubernetes.io/name" "nodegate-hook") (include "nodegate.labels" . | fromJson) | toJson -}}
{{- end }}

{{/* A hook must not depend on a registry where the node has the image. */}}
{{- define "nodegate.hookPullPolicy" -}}
{{- ternary "Never" "IfNotPresent" (eq .Values.image.pullPolicy "Never") -}}
{{- end }}

{{/* The settings of a container that only talks to the API server. */}}
{{- define "nodegate.hookClient" -}}
image: {{ include "nodegate.image" . | quote }}
imagePullPolicy: {{ include "nodegate.hookPullPolicy" . }}
{{- with include "nodegate.commonEnv" . }}
env: {{- . | nindent 2 }}
{{- end }}
securityContext:
  runAsUser: 65534
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  seccompProfile: {type: RuntimeDefault}
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The agents as this revision is rendered, as JSON: their `images`, and the `readyNodes`. */}}
{{- define "nodegate.presentAgents" -}}
{{- $images := list -}}
{{- $readyNodes := list -}}
{{- range $pod := (lookup "v1" "Pod" .Release.Namespace "").items -}}
  {{- if eq (dig "metadata" "labels" "app.kubernetes.io/name" "" $pod) "nodegate" -}}
    {{- $images = append $images (first $pod.spec.containers).image -}}
    {{- range dig "status" "conditions" list $pod -}}
      {{- if and (eq .type "Ready") (eq .status "True") -}}
        {{- $readyNodes = append $readyNodes $pod.spec.nodeName -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- dict "images" (uniq $images) "readyNodes" (uniq $readyNodes) | toJson -}}
{{- end }}
