apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: db-admits-jobs, namespace: demo}
spec:
  podSelector:
    matchLabels: {app: db}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: job}
      ports: [{port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: quarantine, namespace: demo}
spec:
  podSelector:
    matchLabels: {app: quarantined}
  policyTypes: [Ingress, Egress]
