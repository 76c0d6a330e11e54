# Turns the DaemonSet itself into the uninstaller, so that on each node the agent has stopped first.
# It keeps the DaemonSet's image, folders and placement: kubectl -n kube-system patch ds nodegate --patch-file FILE
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nodegate, namespace: kube-system}
spec:
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 100%, maxSurge: 0}
  template:
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: agent
          command: [sh, -c]
          args: [nodegate uninstall && exec sleep infinity]
          livenessProbe: null
          readinessProbe:
            httpGet: null
            exec: {command: [grep, -qx, sleep, /proc/1/comm]}
            periodSeconds: 2
