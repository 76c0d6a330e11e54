"""The image and deploy/, under real kubelet, containerd and kube-proxy.

The tests tell one story on one cluster, in the order of their files' names.
"""
