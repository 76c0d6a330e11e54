"""The fast path: tc programs that carry flows which nftables has already allowed."""

# The packet priority by which nftables lets a flow be learned. As a tc class it is 9780:0, which selects no queue.
FAST_PRIORITY = 0x9780_0000
