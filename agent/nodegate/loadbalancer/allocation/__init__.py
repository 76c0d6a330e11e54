"""The leader's part in virtual IPs: which Service gets each, and what its status says of the nodes that announce it.

allocator -> grants -> an offer in the Service's status -> the nodes' reports -> outcomes -> the published address
"""
