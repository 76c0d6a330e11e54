apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  # Each folder has the same path in the container as on the host, where nodegate-unchain uses it.
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: nodegate, namespace: kube-system}
      spec:
        template:
          spec:
            containers:
              - name: agent
                env:
                  - {name: NODEGATE_CNI_CONF_DIR, value: /etc/cni/net.d}
                  - {name: NODEGATE_CNI_BIN_DIR, value: /opt/cni/bin}
                volumeMounts:
                  - {name: cni-conf, mountPath: /etc/cni/net.d}
                  - {name: cni-bin, mountPath: /opt/cni/bin}
            volumes:
              - {name: cni-conf, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}
              - {name: cni-bin, hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}}
