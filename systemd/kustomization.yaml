# An identity for agents that systemd runs: kubectl apply -k systemd
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../deploy/crds, ../deploy/rbac, token.yaml]
nameSuffix: -host
