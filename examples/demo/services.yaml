apiVersion: v1
kind: Service
metadata: {name: dns-udp, namespace: demo}
spec:
  type: LoadBalancer
  selector: {app: dns-udp}
  ports: [{port: 53, protocol: UDP, targetPort: 5353}]
---
apiVersion: v1
kind: Service
metadata: {name: dns-tcp, namespace: demo}
spec:
  type: LoadBalancer
  selector: {app: dns-tcp}
  ports: [{port: 53, protocol: TCP, targetPort: 5353}]
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: demo}
spec:
  type: LoadBalancer
  selector: {app: web}
  ipFamilies: [IPv4, IPv6]
  externalTrafficPolicy: Local
  loadBalancerSourceRanges: [192.168.50.100/32, "fd50::100/128"]
  ports: [{port: 80, targetPort: 8080}]
