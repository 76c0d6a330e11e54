apiVersion: v2
name: nodegate
description: LoadBalancer Services and first-packet NetworkPolicy for Kubernetes nodes, in nftables
type: application
# scripts/generate-manifests.py writes both versions.
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.30.0-0"
keywords: [k3s, load-balancer, network-policy, nftables]
