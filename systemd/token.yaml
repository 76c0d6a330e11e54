apiVersion: v1
kind: Secret
metadata:
  name: nodegate
  namespace: kube-system
  annotations: {kubernetes.io/service-account.name: nodegate-host}
type: kubernetes.io/service-account-token
