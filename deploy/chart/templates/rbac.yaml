{{/* scripts/generate-manifests.py makes this from deploy/rbac/rbac.yaml. Edit that file. */}}
apiVersion: v1
kind: ServiceAccount
metadata: {{ include "nodegate.metadata" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ include "nodegate.clusterMetadata" . }}
rules:
  - {apiGroups: [""], resources: [pods, namespaces, services], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods/status, services/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [nodegate.dev], resources: [addresspools], verbs: [list, watch]}
  - {apiGroups: [nodegate.dev], resources: [addresspools/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ include "nodegate.clusterMetadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "nodegate.name" . }}}
subjects: [{kind: ServiceAccount, name: {{ include "nodegate.name" . }}, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ include "nodegate.metadata" . }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ include "nodegate.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "nodegate.name" . }}}
subjects: [{kind: ServiceAccount, name: {{ include "nodegate.name" . }}, namespace: {{ quote .Release.Namespace }}}]
