# Pods get their addresses when the CNI plugin sees them start.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata: {name: dns-udp, namespace: demo, labels: {app: dns-udp}}
    spec: {containers: [{name: main, image: example}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: dns-tcp, namespace: demo, labels: {app: dns-tcp}}
    spec: {containers: [{name: main, image: example}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: demo, labels: {app: web}}
    spec: {containers: [{name: main, image: example}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: db, namespace: demo, labels: {app: db}}
    spec: {containers: [{name: main, image: example}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: job, namespace: demo, labels: {app: job}}
    spec: {containers: [{name: main, image: example}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: quarantined, namespace: demo, labels: {app: quarantined}}
    spec: {containers: [{name: main, image: example}]}
