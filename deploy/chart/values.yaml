# Where the container runtime keeps its CNI files: k3s, k3d, rke2 or standard.
# agent.cniConfDir and agent.cniBinDir override the preset.
preset: k3s

image:
  repository: localhost/nodegate
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# Such as [{name: my-registry}].
imagePullSecrets: []

# Carry established flows in eBPF. This appends -fast-path to the repository, and makes the agent privileged.
fastPath: false

# The flags of `nodegate agent`, in camel case. A flag that is not named here keeps its default. For example:
#   agent:
#     deny: reject
#     peerWait: 2
#     loadBalancer: false
#     nodeAddresses: [192.168.1.0/24]
agent: {}

# AddressPools: each key is a pool's name, and its value is the pool's spec. For example:
#   pools:
#     lan:
#       addresses: [192.168.1.240-192.168.1.250]
pools: {}

# The API server's own address, for nodes on which the ClusterIP of the Service `kubernetes` does not work.
apiServer:
  host: ""
  port: 6443

resources:
  requests: {cpu: 50m, memory: 96Mi}
nodeSelector: {kubernetes.io/os: linux}
affinity: {}
tolerations: [{operator: Exists}]
priorityClassName: system-node-critical
# By default one agent restarts at a time.
updateStrategy: {}
# Under SELinux an ordinary container may not write to the host's folders. Elsewhere this is ignored.
seLinuxOptions: {type: spc_t}
# More environment variables, in the form that a container takes.
extraEnv: []
# For every object.
labels: {}
podLabels: {}
podAnnotations: {}

# These two need the Prometheus Operator's CRDs. `labels` are those by which your Prometheus selects such objects.
podMonitor:
  enabled: false
  labels: {}
  # By default, Prometheus's own.
  interval: ""
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
  # By default, the release's.
  namespace: ""

uninstall:
  # How long `helm uninstall` waits for a node that seems alive, before it names that node as not cleaned.
  waitSeconds: 60
