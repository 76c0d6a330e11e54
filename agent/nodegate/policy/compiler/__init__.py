"""Turns the policies that select local pods into nftables chains and sets. `planner` is the way in.

A packet meets them in this order:

1. `interfaces` and `bridge`: at the sending pod's own interface, its source must be the pod's.
2. `checks`: a packet of no established flow must be valid, and belong to a pod that we know.
3. `dispatch`: for egress and then for ingress, a map leads from the pod's address to the pod's chain.
4. `chains`: the pod's chain jumps to a chain for each of its policies, whose rules look peers up in `pod_sets`.
5. `checks.always_allowed`, and then `rules.denial`, for a packet that no policy has allowed.
"""
