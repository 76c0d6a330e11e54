apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodegate
  namespace: kube-system
  labels: {app.kubernetes.io/name: nodegate}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: nodegate}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nodegate}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9780"}
    spec:
      serviceAccountName: nodegate
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 5
      containers:
        - name: agent
          image: localhost/nodegate:0.3.0
          imagePullPolicy: IfNotPresent
          args: [agent]
          env:
            - name: NODEGATE_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: NODEGATE_HTTP_ADDRESS, value: ":9780"}
            - {name: NODEGATE_LIB_DIR, value: /var/lib/nodegate}
          ports: [{name: metrics, containerPort: 9780}]
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9780, path: /readyz}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 9780, path: /healthz}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          resources:
            requests: {cpu: 50m, memory: 96Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            # Under SELinux an ordinary container may not write to the host's folders. Elsewhere this is ignored.
            seLinuxOptions: {type: spc_t}
            # NET_RAW is for ARP, neighbour discovery and iptables-legacy.
            capabilities: {drop: [ALL], add: [NET_ADMIN, NET_RAW]}
          volumeMounts:
            - {name: run, mountPath: /run/nodegate}
            # For a copy of nodegate-unchain that outlasts the CNI folders.
            - {name: lib, mountPath: /var/lib/nodegate}
            - {name: cni-cache, mountPath: /var/lib/cni, readOnly: true}
            # For a saved ruleset that holds our tables, and for the version of the host's nft.
            - {name: host-etc, mountPath: /host/etc, readOnly: true}
            - {name: host-usr, mountPath: /host/usr, readOnly: true}
            # To turn on proxy_ndp, by which the kernel answers for IPv6 virtual IPs while no agent runs.
            - {name: host-net-sysctls, mountPath: /host/proc/sys/net}
      volumes:
        - {name: run, hostPath: {path: /run/nodegate, type: DirectoryOrCreate}}
        - {name: lib, hostPath: {path: /var/lib/nodegate, type: DirectoryOrCreate}}
        - {name: cni-cache, hostPath: {path: /var/lib/cni, type: DirectoryOrCreate}}
        - {name: host-net-sysctls, hostPath: {path: /proc/sys/net}}
        - {name: host-etc, hostPath: {path: /etc, type: Directory}}
        - {name: host-usr, hostPath: {path: /usr, type: DirectoryOrCreate}}
