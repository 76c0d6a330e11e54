{{/* The name of the release's objects. It leaves room for the hooks' suffixes within 63 characters. */}}
{{- define "nodegate.name" -}}
{{- $name := ternary .Release.Name (printf "%s-nodegate" .Release.Name) (contains "nodegate" .Release.Name) -}}
{{- $name | trunc 44 | trimAll "-." -}}
{{- end }}

{{/* The labels of every object but the hooks. */}}
{{- define "nodegate.labels" -}}
{{- $own := dict "app.kubernetes.io/name" "nodegate" "app.kubernetes.io/instance" .Release.Name -}}
{{- $_ := set $own "app.kubernetes.io/version" .Chart.AppVersion -}}
{{- merge $own (.Values.labels | default dict) | toJson -}}
{{- end }}

{{/* The metadata of an object in the release's namespace, and of one in none. Each is one line of YAML. */}}
{{- define "nodegate.metadata" -}}
{{- include "nodegate.clusterMetadata" . | fromJson | merge (dict "namespace" .Release.Namespace) | toJson -}}
{{- end }}
{{- define "nodegate.clusterMetadata" -}}
{{- dict "name" (include "nodegate.name" .) "labels" (include "nodegate.labels" . | fromJson) | toJson -}}
{{- end }}

{{- define "nodegate.image" -}}
{{- $suffix := ternary "-fast-path" "" .Values.fastPath -}}
{{- printf "%s%s:%s" .Values.image.repository $suffix (.Values.image.tag | default .Chart.AppVersion) -}}
{{- end }}
