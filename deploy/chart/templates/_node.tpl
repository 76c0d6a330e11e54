{{/* What the agent and the uninstall's cleaner share, since both work on the node. */}}

{{/* The host's folders, as JSON. */}}
{{- define "nodegate.folders" -}}
{{- $version := .Capabilities.KubeVersion.Version -}}
{{- $conf := "/etc/cni/net.d" -}}
{{- $bin := "/opt/cni/bin" -}}
{{- if has .Values.preset (list "k3s" "k3d") -}}
  {{- $conf = "/var/lib/rancher/k3s/agent/etc/cni/net.d" -}}
  {{- $bin = "/var/lib/rancher/k3s/data/cni" -}}
{{- end -}}
{{- /* k3s has had that folder of plugins since October 2024, and its container image since March 2025. */ -}}
{{- if and (eq .Values.preset "k3s") (semverCompare "<1.30.6-0 || >=1.31.0-0 <1.31.2-0" $version) -}}
  {{- $bin = "/var/lib/rancher/k3s/data/current/bin" -}}
{{- end -}}
{{- $olderImages := "<1.30.11-0 || >=1.31.0-0 <1.31.7-0 || >=1.32.0-0 <1.32.3-0" -}}
{{- if and (eq .Values.preset "k3d") (semverCompare $olderImages $version) -}}
  {{- $bin = "/bin" -}}
{{- end -}}
{{- $agent := .Values.agent | default dict -}}
{{- $folders := dict "conf" ($agent.cniConfDir | default $conf) "bin" ($agent.cniBinDir | default $bin | clean) -}}
{{- $_ := set $folders "run" ($agent.runDir | default "/run/nodegate") -}}
{{- $_ := set $folders "lib" ($agent.libDir | default "/var/lib/nodegate") -}}
{{- $_ := set $folders "cache" ($agent.cniCacheDir | default "/var/lib/cni") -}}
{{- /* A folder has the same path in the container as on the host, where nodegate-unchain uses it. But the host's
       /bin would hide the image's own programs. */ -}}
{{- $_ := set $folders "binInContainer" (ternary "/host/bin" $folders.bin (eq $folders.bin "/bin")) -}}
{{- toJson $folders -}}
{{- end }}

{{- define "nodegate.volumeMounts" -}}
{{- $folders := include "nodegate.folders" . | fromJson -}}
- {name: cni-conf, mountPath: {{ quote $folders.conf }}}
- {name: cni-bin, mountPath: {{ quote $folders.binInContainer }}}
- {name: run, mountPath: {{ quote $folders.run }}}
- {name: lib, mountPath: {{ quote $folders.lib }}}
- {name: cni-cache, mountPath: {{ quote $folders.cache }}, readOnly: true}
- {name: host-etc, mountPath: /host/etc, readOnly: true}
- {name: host-usr, mountPath: /host/usr, readOnly: true}
- {name: host-net-sysctls, mountPath: /host/proc/sys/net}
{{- end }}

{{- define "nodegate.volumes" -}}
{{- $folders := include "nodegate.folders" . | fromJson -}}
- {name: cni-conf, hostPath: {path: {{ quote $folders.conf }}, type: DirectoryOrCreate}}
- {name: cni-bin, hostPath: {path: {{ quote $folders.bin }}, type: DirectoryOrCreate}}
- {name: run, hostPath: {path: {{ quote $folders.run }}, type: DirectoryOrCreate}}
- {name: lib, hostPath: {path: {{ quote $folders.lib }}, type: DirectoryOrCreate}}
- {name: cni-cache, hostPath: {path: {{ quote $folders.cache }}, type: DirectoryOrCreate}}
- {name: host-net-sysctls, hostPath: {path: /proc/sys/net}}
- {name: host-etc, hostPath: {path: /etc, type: Directory}}
- {name: host-usr, hostPath: {path: /usr, type: DirectoryOrCreate}}
{{- end }}

{{- define "nodegate.securityContext" -}}
readOnlyRootFilesystem: true
{{- if .Values.fastPath }}
privileged: true
{{- else }}
allowPrivilegeEscalation: false
seccompProfile: {type: RuntimeDefault}
{{- with .Values.seLinuxOptions }}
seLinuxOptions: {{ toJson . }}
{{- end }}
capabilities: {drop: [ALL], add: [NET_ADMIN, NET_RAW]}
{{- end }}
{{- end }}

{{/* The agent's flags, as variables. Their order is that of the kustomize folders, so that a move from those
     restarts no agent. */}}
{{- define "nodegate.agentEnv" -}}
{{- $folders := include "nodegate.folders" . | fromJson -}}
- {name: NODEGATE_CNI_CONF_DIR, value: {{ quote $folders.conf }}}
- {name: NODEGATE_CNI_BIN_DIR, value: {{ quote $folders.binInContainer }}}
- name: NODEGATE_NODE_NAME
  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
- {name: NODEGATE_HTTP_ADDRESS, value: {{ include "nodegate.httpAddress" . | quote }}}
- {name: NODEGATE_LIB_DIR, value: {{ quote $folders.lib }}}
{{- if .Values.fastPath }}
- {name: NODEGATE_FAST_PATH, value: "on"}
{{- end }}
{{- if ne .Release.Namespace "kube-system" }}
- {name: NODEGATE_LEASE_NAMESPACE, value: {{ quote .Release.Namespace }}}
{{- end }}
{{- range $flag, $value := omit (.Values.agent | default dict) "cniConfDir" "cniBinDir" "httpAddress" "libDir" }}
  {{- if kindIs "bool" $value }}
    {{- $value = ternary "on" "off" $value }}
  {{- else if kindIs "slice" $value }}
    {{- $value = join (ternary "," " " (eq $flag "nodeAddresses")) $value }}
  {{- end }}
- {name: NODEGATE_{{ snakecase $flag | upper }}, value: {{ quote $value }}}
{{- end }}
{{- include "nodegate.commonEnv" . }}
{{- end }}

{{- define "nodegate.httpAddress" -}}
{{- (.Values.agent).httpAddress | default ":9780" -}}
{{- end }}

{{/* The variables of every container. */}}
{{- define "nodegate.commonEnv" -}}
{{- if .Values.apiServer.host }}
- {name: KUBERNETES_SERVICE_HOST, value: {{ quote .Values.apiServer.host }}}
- {name: KUBERNETES_SERVICE_PORT, value: {{ quote .Values.apiServer.port }}}
{{- end }}
{{- range .Values.extraEnv }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* The settings of every pod. In the host's network a pod starts whatever state the CNI chain is in. */}}
{{- define "nodegate.commonPodSpec" -}}
hostNetwork: true
dnsPolicy: Default
enableServiceLinks: false
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "nodegate.placement" -}}
nodeSelector: {{ .Values.nodeSelector | default dict | toJson }}
{{- with .Values.affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- end }}
