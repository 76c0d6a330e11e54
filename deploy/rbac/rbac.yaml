apiVersion: v1
kind: ServiceAccount
metadata: {name: nodegate, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodegate}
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
metadata: {name: nodegate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodegate}
subjects: [{kind: ServiceAccount, name: nodegate, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodegate, namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodegate, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodegate}
subjects: [{kind: ServiceAccount, name: nodegate, namespace: kube-system}]
