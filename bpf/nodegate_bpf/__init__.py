"""The fast path: tc programs that carry flows which nftables has already allowed."""
