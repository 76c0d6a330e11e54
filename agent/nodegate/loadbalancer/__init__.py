"""Which LoadBalancer Services each node serves, on which addresses, and what their status says.

On every node:      eligibility -> port_claims -> planner -> the rules; then reporter -> report -> node_lease
On the leader:      node_reports and virtual_ips.grants -> status -> contested_status -> status_patch, run by leader
To choose a leader: candidacy decides, election talks to the API server, and leadership starts a leader for each term
"""
