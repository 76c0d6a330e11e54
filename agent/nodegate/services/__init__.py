"""A Service's ports as nftables maps: frontends, their backends, and the flows that a change leaves stale."""
