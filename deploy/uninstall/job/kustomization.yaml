# Turns the DaemonSet itself into the uninstaller, so that on each node the agent has stopped first.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: nodegate}
    patch: |
      - {op: add, path: /spec/updateStrategy, value: {rollingUpdate: {maxUnavailable: 100%}}}
      - {op: replace, path: /spec/template/spec/terminationGracePeriodSeconds, value: 1}
      - {op: add, path: /spec/template/spec/containers/0/command, value: [sh, -c]}
      - {op: replace, path: /spec/template/spec/containers/0/args, value: [nodegate uninstall && exec sleep infinity]}
      - {op: remove, path: /spec/template/spec/containers/0/livenessProbe}
      - op: replace
        path: /spec/template/spec/containers/0/readinessProbe
        value: {exec: {command: [grep, -qx, sleep, /proc/1/comm]}, periodSeconds: 2}
