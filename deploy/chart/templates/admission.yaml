{{/* scripts/generate-manifests.py makes this from deploy/rbac/admission.yaml. Edit that file. */}}
# RBAC cannot limit a write to one field or one node. This does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{ include "nodegate.clusterMetadata" . }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status, services/status, nodes]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [leases]}
  matchConditions:
    - name: agents
      expression: >-
        request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "nodegate.name" . }}' ||
        request.userInfo.username == 'system:serviceaccount:kube-system:nodegate-host'
  variables:
    - {name: resource, expression: request.resource.resource}
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    # The token of an agent that systemd runs is bound to no node.
    - name: onOwnNode
      expression: >-
        request.userInfo.username == 'system:serviceaccount:kube-system:nodegate-host' ||
        [variables.resource == 'pods' ? variables.old.spec.?nodeName.orValue('') : request.name] ==
        request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])
    - {name: newFinalizers, expression: "variables.new.metadata.?finalizers.orValue([])"}
    - {name: oldFinalizers, expression: "variables.old.metadata.?finalizers.orValue([])"}
  validations:
    - message: an agent may write only Leases named nodegate-*
      expression: variables.resource != 'leases' || object.metadata.name.startsWith('nodegate-')
    - message: an agent may write only its own node and that node's pods
      expression: "!(variables.resource in ['pods', 'nodes']) || variables.onOwnNode"
    - message: an agent may not change metadata, but for removing ServiceLB's finalizers
      expression: >-
        variables.resource == 'leases' ||
        ['labels', 'annotations', 'ownerReferences'].all(k, variables.new.metadata[?k] == variables.old.metadata[?k]) &&
        variables.newFinalizers.all(f, f in variables.oldFinalizers) &&
        variables.oldFinalizers.all(f, f in variables.newFinalizers || variables.resource == 'services' &&
        f in ['service.kubernetes.io/load-balancer-cleanup', 'svccontroller.k3s.cattle.io/daemonset'])
    - message: an agent may change only the condition nodegate.dev/addresses of a pod
      expression: >-
        variables.resource != 'pods' ||
        [variables.new.status, variables.old.status].all(status, status.all(k,
        k == 'conditions' || variables.new.status[?k] == variables.old.status[?k])) &&
        variables.new.status.?conditions.orValue([]).filter(c, c.type != 'nodegate.dev/addresses') ==
        variables.old.status.?conditions.orValue([]).filter(c, c.type != 'nodegate.dev/addresses')
    - message: an agent may only remove the taint nodegate.dev/not-ready from a node
      expression: >-
        variables.resource != 'nodes' ||
        [variables.new.spec, variables.old.spec].all(spec, spec.all(k,
        k == 'taints' || variables.new.spec[?k] == variables.old.spec[?k])) &&
        variables.new.spec.?taints.orValue([]) ==
        variables.old.spec.?taints.orValue([]).filter(t, t.key != 'nodegate.dev/not-ready')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{ include "nodegate.clusterMetadata" . }}
spec:
  policyName: {{ include "nodegate.name" . }}
  validationActions: [Deny]
