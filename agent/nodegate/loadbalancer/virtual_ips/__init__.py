"""Each node's part in virtual IPs: it answers for them, or routes them, and reports how that stands.

duties -> announcer -> layer2 (interface_choice, contest, failover, heartbeat) or routed -> standing
"""
