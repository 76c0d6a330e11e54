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
                  - {name: NODEGATE_CNI_CONF_DIR, value: /var/lib/rancher/k3s/agent/etc/cni/net.d}
                  - {name: NODEGATE_CNI_BIN_DIR, value: /var/lib/rancher/k3s/data/cni}
                volumeMounts:
                  - {name: cni-conf, mountPath: /var/lib/rancher/k3s/agent/etc/cni/net.d}
                  - {name: cni-bin, mountPath: /var/lib/rancher/k3s/data/cni}
            volumes:
              - {name: cni-conf, hostPath: {path: /var/lib/rancher/k3s/agent/etc/cni/net.d, type: DirectoryOrCreate}}
              - {name: cni-bin, hostPath: {path: /var/lib/rancher/k3s/data/cni, type: DirectoryOrCreate}}
