apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images: [{name: localhost/nodegate, newName: localhost/nodegate-fast-path}]
patches:
  - target: {kind: DaemonSet, name: nodegate}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: NODEGATE_FAST_PATH, value: "on"}}
      # It loads eBPF and sets conntrack sysctls, and only a privileged container has a writable /proc/sys.
      - op: replace
        path: /spec/template/spec/containers/0/securityContext
        value: {privileged: true, readOnlyRootFilesystem: true}
