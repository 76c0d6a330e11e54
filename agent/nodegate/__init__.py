"""LoadBalancer Services and first-packet NetworkPolicy for Kubernetes nodes."""

__version__ = "0.3.0"
