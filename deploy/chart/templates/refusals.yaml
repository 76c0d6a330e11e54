{{- /* What the values schema cannot refuse. This renders nothing. */}}
{{- $name := include "nodegate.name" . }}

{{- if eq $name "nodegate-host" }}
  {{- fail "the name nodegate-host belongs to agents that systemd runs: give the release another name" }}
{{- end }}

{{- /* Two installs would share each node's tables, and uninstalling one would take the other's away. */}}
{{- if .Release.IsInstall }}
  {{- range (lookup "apps/v1" "DaemonSet" "" "").items }}
    {{- $isAgent := eq (dig "spec" "selector" "matchLabels" "app.kubernetes.io/name" "" .) "nodegate" }}
    {{- $isOurs := and (eq .metadata.name $name) (eq .metadata.namespace $.Release.Namespace) }}
    {{- if and $isAgent (not $isOurs) }}
      {{- $found := printf "nodegate already runs as the DaemonSet %s/%s" .metadata.namespace .metadata.name }}
      {{- fail (printf "%s, and a cluster can have only one: use that name and namespace, or uninstall it" $found) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- if and (.Values.podMonitor).enabled (hasPrefix "127." (include "nodegate.httpAddress" .)) }}
  {{- fail "Prometheus cannot reach agent.httpAddress on 127.0.0.1: use :PORT, or turn podMonitor off" }}
{{- end }}
