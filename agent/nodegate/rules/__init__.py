"""What the planners' rules share: common sets and labels, and the chains in which a denial ends."""
