"""Which LoadBalancer Services each node serves, on which addresses, and what their status says."""
