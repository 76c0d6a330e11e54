"""nftables rulesets as values, and the kernel interfaces around them. Knows nothing of Kubernetes."""
