"""All that nodegate asks of the kernel. It knows nothing of Kubernetes.

nft/        our own nftables tables: a ruleset as values, and the one writer
netlink/    interfaces, addresses, routes, conntrack, tc, logged packets and listening sockets
firewalls/  other programs' tables and ipsets, for `nodegate doctor`
"""
