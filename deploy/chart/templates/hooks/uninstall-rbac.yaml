{{- /* The identity of the uninstall's pods. It exists only while they run, and the agents never have its rights. */}}
{{- $name := printf "%s-uninstall" (include "nodegate.name" .) }}
{{- $hook := dict "root" . "task" "uninstall" "event" "post-delete" "weight" 0 }}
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
  # To see that no agent is left, in any namespace.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  # To remove the start-up taint, and to name the nodes that were not cleaned.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ include "nodegate.hookMetadata" $clusterWideHook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ include "nodegate.hookMetadata" $hook }}
rules:
  # To give the report's pod a node and an image that work.
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ include "nodegate.hookMetadata" $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
