"""The fast path: tc programs that carry flows which nftables has already allowed."""

FAST_MARK = 0x0800  # The bit of the packet mark by which nftables lets a flow be learned.
